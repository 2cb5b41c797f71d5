# Every alarm names its section of docs/runbook.md. Frazil's own metrics get values, and so cost
# money, only while something is wrong.

locals {
  deployment = { Deployment = var.name }

  metrics_setting = jsonencode({
    only_for_alarms = !var.dashboard
    limits = {
      LagRecords               = var.alarm_thresholds.lag_records
      CompactionOverdueSeconds = var.alarm_thresholds.compaction_overdue_seconds
      RefreshOverdueSeconds    = var.alarm_thresholds.refresh_overdue_seconds
    }
  })

  # Frazil's line for a run that failed or is too far behind, and Lambda's for one that died.
  failure_terms = ["FrazilFailure", "Task timed out", "Runtime exited", "Status: timeout", "Status: error"]

  minutes_between_runs = merge(
    { for key in keys(local.functions) : key => 5 },
    var.job_interval_minutes,
    { for name, pipeline in local.scheduled_pipelines : "ingest/${name}" => pipeline.period_seconds / 60 },
  )

  # The functions share one alarm. A failing assertion would keep it on for days, and a rare schedule
  # would make it look back for hours, so those have their own.
  watched_as = {
    for key, function in local.functions :
    key => key == "refresh" || local.minutes_between_runs[key] > 15 ? function.name : var.name
  }

  # In periods of five minutes, of which CloudWatch looks back 288 at most.
  periods_between_runs = {
    for watch, keys in transpose({ for key, watch in local.watched_as : key => [watch] }) :
    watch => ceil(max([for key in keys : local.minutes_between_runs[key]]...) / 5)
  }

  alarm_defaults = { comparison = "GreaterThanThreshold", threshold = 0, minutes = 5, missing = "notBreaching" }

  alarms = merge(
    {
      "${var.name}-dead-letters" = merge(local.alarm_defaults, {
        runbook    = "dead-letters"
        summary    = "Records could not become rows."
        metric     = ["Frazil", "DeadLetters", "Sum"]
        dimensions = tomap(local.deployment)
        breaches   = 1
        periods    = 1
      })
    },
    {
      for watch, periods in local.periods_between_runs : "${watch}-errors" => merge(local.alarm_defaults, {
        runbook    = "errors"
        summary    = "Runs of ${watch} keep failing, or are too far behind."
        metric     = ["Frazil/${var.name}", "${watch}-failures", "Sum"]
        dimensions = tomap({})
        breaches   = periods > 144 ? 1 : 2
        periods    = min(288, 2 * periods)
      })
    },
    {
      for job, minutes in var.job_interval_minutes : "${var.name}-${job}-silent" => merge(local.alarm_defaults, {
        runbook    = "silent"
        summary    = "${var.name}-${job} no longer runs."
        metric     = ["AWS/Lambda", "Invocations", "Sum"]
        dimensions = tomap({ FunctionName = "${var.name}-${job}" })
        comparison = "LessThanThreshold"
        threshold  = 1
        minutes    = max(5, minutes)
        breaches   = 3
        periods    = 3
        missing    = "breaching"
      })
    },
    # Only Lambda knows the lag of a function that never asks the broker.
    {
      for name, pipeline in local.pipelines : "${pipeline.function_name}-lag" => merge(local.alarm_defaults, {
        runbook    = "lag"
        summary    = "Pipeline ${name} is behind its source."
        metric     = ["AWS/Lambda", "OffsetLag", "Maximum"]
        dimensions = tomap({ FunctionName = pipeline.function_name })
        threshold  = var.alarm_thresholds.lag_records
        breaches   = 3
        periods    = 3
        missing    = "ignore"
      }) if pipeline.mode == "push"
    },
    # Silence counts: the log grows fastest when no run reads it.
    {
      for name, pipeline in local.pipelines : "${pipeline.function_name}-held-log" => merge(local.alarm_defaults, {
        runbook    = "held-log"
        summary    = "The slot of pipeline ${name} holds back too much of the database's log, or no run reads it."
        metric     = ["Frazil", "SlotHeldBytes", "Maximum"]
        dimensions = tomap({ Deployment = var.name, Pipeline = name })
        threshold  = var.alarm_thresholds.slot_held_bytes
        minutes    = min(1440, max(15, ceil(pipeline.period_seconds / 60)))
        breaches   = 2
        periods    = 2
        missing    = "breaching"
      }) if try(pipeline.has_slot, false)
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

# Unlike Lambda's own count of errors, this can be one metric for many functions.
resource "aws_cloudwatch_log_metric_filter" "failures" {
  for_each = local.functions

  name           = "failures"
  log_group_name = aws_cloudwatch_log_group.function[each.key].name
  pattern        = join(" ", [for term in local.failure_terms : "?\"${term}\""])

  metric_transformation {
    namespace = "Frazil/${var.name}"
    name      = "${local.watched_as[each.key]}-failures"
    value     = "1"
  }
}

resource "aws_cloudwatch_metric_alarm" "this" {
  for_each = local.alarms

  alarm_name          = each.key
  alarm_description   = "${each.value.summary} See docs/runbook.md#${each.value.runbook} in Frazil."
  namespace           = each.value.metric[0]
  metric_name         = each.value.metric[1]
  statistic           = each.value.metric[2]
  dimensions          = each.value.dimensions
  comparison_operator = each.value.comparison
  threshold           = each.value.threshold
  period              = each.value.minutes * 60
  evaluation_periods  = each.value.periods
  datapoints_to_alarm = each.value.breaches
  treat_missing_data  = each.value.missing
  alarm_actions       = var.alarm_actions
  ok_actions          = var.alarm_actions

  depends_on = [aws_scheduler_schedule.this]
}

resource "aws_cloudwatch_dashboard" "this" {
  count = var.dashboard ? 1 : 0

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
