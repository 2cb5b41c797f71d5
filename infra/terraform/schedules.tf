locals {
  schedules = merge(
    {
      for job, minutes in var.job_interval_minutes : job => {
        function   = job
        expression = minutes == 1 ? "rate(1 minute)" : "rate(${minutes} minutes)"
        input      = "{}"
      }
    },
    [
      for name, pipeline in local.scheduled_pipelines : {
        for index, expression in pipeline.schedules : "${pipeline.mode == "pull" ? "pull" : "sweep"}-${local.pipeline_slugs[name]}-${index}" => {
          function   = "ingest/${name}"
          expression = expression
          # A run ends before the next one starts, so that two do not read the same records.
          input = jsonencode(merge(
            { pipeline = name, shards = pipeline.shards, seconds = min(pipeline.period_seconds, pipeline.timeout_seconds) - 10 },
            pipeline.mode == "wake" ? { sweep = true } : {},
          ))
        }
      }
    ]...
  )
}

resource "aws_scheduler_schedule_group" "this" {
  name = var.name
}

resource "aws_scheduler_schedule" "this" {
  for_each = local.schedules

  name                = each.key
  group_name          = aws_scheduler_schedule_group.this.name
  schedule_expression = each.value.expression

  flexible_time_window {
    mode = "OFF"
  }

  target {
    arn      = aws_lambda_function.this[each.value.function].arn
    role_arn = aws_iam_role.scheduler.arn
    input    = each.value.input

    retry_policy {
      maximum_event_age_in_seconds = 300
      maximum_retry_attempts       = 2
    }
  }

  depends_on = [aws_iam_role_policy.scheduler, aws_s3_object.deployment]
}

# The next firing is the retry. Queued ones would all start at once after an outage.
resource "aws_lambda_function_event_invoke_config" "scheduled" {
  for_each = toset(local.scheduled_functions)

  function_name                = aws_lambda_function.this[each.key].function_name
  maximum_event_age_in_seconds = 300
  maximum_retry_attempts       = 0
}

resource "aws_iam_role" "scheduler" {
  name = "${var.name}-scheduler"
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = "sts:AssumeRole"
      Principal = { Service = "scheduler.amazonaws.com" }
      Condition = { StringEquals = { "aws:SourceAccount" = local.account } }
    }]
  })
}

resource "aws_iam_role_policy" "scheduler" {
  name = "invoke"
  role = aws_iam_role.scheduler.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect = "Allow"
      Action = "lambda:InvokeFunction"
      # Patterns, because a list of 150 functions would pass the size limit of a policy.
      Resource = [local.function_arns["compact"], local.function_arns["refresh"], local.ingest_arn_pattern]
    }]
  })
}
