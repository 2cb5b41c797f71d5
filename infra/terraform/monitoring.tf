# Every alarm names its section of docs/runbook.md.

locals {
  deployment = { Deployment = var.name }

  alarms = merge(
    {
      "${var.name}-dead-letters" = {
        runbook    = "dead-letters"
        summary    = "Records could not become rows."
        metric     = ["Frazil", "DeadLetters", "Sum"]
        dimensions = local.deployment
        threshold  = 0
        minutes    = 5
        periods    = 1
        missing    = "notBreaching"
      }
      "${var.name}-needs-repair" = {
        runbook    = "needs-repair"
        summary    = "A pipeline has stopped until someone acts, as after a loss to retention."
        metric     = ["Frazil", "NeedsRepair", "Sum"]
        dimensions = local.deployment
        threshold  = 0
        minutes    = 5
        periods    = 1
        missing    = "notBreaching"
      }
      # Such a trigger invokes nothing and reports no lag. Each round of compaction asks Lambda.
      "${var.name}-failing-triggers" = {
        runbook    = "failing-triggers"
        summary    = "A trigger cannot read from its brokers."
        metric     = ["Frazil", "FailingTriggers", "Maximum"]
        dimensions = local.deployment
        threshold  = 0
        minutes    = max(5, var.job_interval_minutes.compact)
        periods    = 2
        missing    = "notBreaching"
      }
      # Silence counts: these two metrics stop when the job no longer starts. So a period must
      # hold a firing.
      "${var.name}-stale-compaction" = {
        runbook    = "stale-compaction"
        summary    = "A compaction is overdue, or the job no longer runs."
        metric     = ["Frazil", "CompactionOverdueSeconds", "Maximum"]
        dimensions = local.deployment
        threshold  = var.alarm_thresholds.compaction_overdue_seconds
        minutes    = max(5, var.job_interval_minutes.compact)
        periods    = 3
        missing    = "breaching"
      }
      "${var.name}-stale-views" = {
        runbook    = "stale-views"
        summary    = "A materialized view is overdue, or the job no longer runs."
        metric     = ["Frazil", "RefreshOverdueSeconds", "Maximum"]
        dimensions = local.deployment
        threshold  = var.alarm_thresholds.refresh_overdue_seconds
        minutes    = max(5, var.job_interval_minutes.refresh)
        periods    = 3
        missing    = "breaching"
      }
    },
    # An assertion that fails is run again at every round, and each such run is an error.
    {
      for function in values(local.functions) : "${function.name}-errors" => {
        runbook    = "errors"
        summary    = "${function.name} keeps failing${function.kind == "refresh" ? ", or an assertion does" : ""}."
        metric     = ["AWS/Lambda", "Errors", "Sum"]
        dimensions = { FunctionName = function.name }
        threshold  = 0
        minutes    = 5
        periods    = 2
        missing    = "ignore"
      }
    },
    {
      for name, pipeline in local.pipelines : "${pipeline.function_name}-lag" => {
        runbook    = "lag"
        summary    = "Pipeline ${name} is behind its source."
        metric     = pipeline.mode != "pull" ? ["AWS/Lambda", "OffsetLag", "Maximum"] : ["Frazil", "LagRecords", "Maximum"]
        dimensions = pipeline.mode != "pull" ? tomap({ FunctionName = pipeline.function_name }) : tomap({ Deployment = var.name, Pipeline = name })
        threshold  = var.alarm_thresholds.lag_records
        minutes    = 5
        periods    = 3
        missing    = "ignore"
      } if !try(pipeline.has_slot, false)
    },
    # Silence counts: the log grows fastest when no run reads it.
    {
      for name, pipeline in local.pipelines : "${pipeline.function_name}-held-log" => {
        runbook    = "held-log"
        summary    = "The slot of pipeline ${name} holds back too much of the database's log, or no run reads it."
        metric     = ["Frazil", "SlotHeldBytes", "Maximum"]
        dimensions = tomap({ Deployment = var.name, Pipeline = name })
        threshold  = var.alarm_thresholds.slot_held_bytes
        minutes    = min(1440, max(15, ceil(pipeline.period_seconds / 60)))
        periods    = 2
        missing    = "breaching"
      } if try(pipeline.has_slot, false)
    },
  )

  charts = [
    { title = "Records ingested", stat = "Sum", search = "{Frazil,Deployment,Pipeline} Deployment=\"${var.name}\" MetricName=\"Records\"" },
    { title = "Dead letters", stat = "Sum", search = "{Frazil,Deployment,Pipeline} Deployment=\"${var.name}\" MetricName=\"DeadLetters\"" },
    { title = "Lag in records, of triggers", stat = "Maximum", search = "{AWS/Lambda,FunctionName} ${var.name} MetricName=\"OffsetLag\"" },
    { title = "Lag in records, after scheduled runs", stat = "Maximum", search = "{Frazil,Deployment,Pipeline} Deployment=\"${var.name}\" MetricName=\"LagRecords\"" },
    { title = "Seconds overdue", stat = "Maximum", search = "{Frazil,Deployment} Deployment=\"${var.name}\" MetricName=(\"CompactionOverdueSeconds\" OR \"RefreshOverdueSeconds\")" },
    { title = "Errors and throttles", stat = "Sum", search = "{AWS/Lambda,FunctionName} ${var.name} MetricName=(\"Errors\" OR \"Throttles\")" },
    { title = "Longest run in ms", stat = "Maximum", search = "{AWS/Lambda,FunctionName} ${var.name} MetricName=\"Duration\"" },
    { title = "Invocations", stat = "Sum", search = "{AWS/Lambda,FunctionName} ${var.name} MetricName=\"Invocations\"" },
  ]
}

resource "aws_cloudwatch_metric_alarm" "this" {
  for_each = local.alarms

  alarm_name          = each.key
  alarm_description   = "${each.value.summary} See docs/runbook.md#${each.value.runbook} in Frazil."
  namespace           = each.value.metric[0]
  metric_name         = each.value.metric[1]
  statistic           = each.value.metric[2]
  dimensions          = each.value.dimensions
  comparison_operator = "GreaterThanThreshold"
  threshold           = each.value.threshold
  period              = each.value.minutes * 60
  evaluation_periods  = each.value.periods
  treat_missing_data  = each.value.missing
  alarm_actions       = var.alarm_actions
  ok_actions          = var.alarm_actions

  depends_on = [aws_scheduler_schedule.this]
}

resource "aws_cloudwatch_dashboard" "this" {
  dashboard_name = var.name
  dashboard_body = jsonencode({
    widgets = [
      for chart in local.charts : {
        type   = "metric"
        width  = 12
        height = 6
        properties = {
          title   = chart.title
          region  = local.region
          view    = "timeSeries"
          metrics = [[{ id = "found", expression = "SEARCH('${chart.search}', '${chart.stat}', 300)" }]]
        }
      }
    ]
  })
}
