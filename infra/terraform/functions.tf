locals {
  zips = { for kind in ["ingest", "api", "compact", "refresh"] : kind => "${var.functions_dir}/${kind}.zip" }

  # Each pipeline has a function of its own: a Kafka event does not say which trigger sent it,
  # and each pipeline then has its own permissions, memory and logs.
  functions = merge(
    {
      for kind, timeout in { api = 120, compact = 900, refresh = 900 } : kind => {
        kind                     = kind
        name                     = "${var.name}-${kind}"
        memory_mb                = var.memory_mb[kind]
        timeout_seconds          = timeout
        environment              = { for name, value in { FRAZIL_SMALL_MERGE_MINUTES = tostring(var.small_merge_minutes) } : name => value if kind == "compact" }
      }
    },
    {
      for name, pipeline in local.pipelines : "ingest/${name}" => {
        kind            = "ingest"
        name            = pipeline.function_name
        memory_mb       = pipeline.memory_mb
        timeout_seconds = pipeline.timeout_seconds
        environment     = { FRAZIL_PIPELINE = name }
      }
    },
  )

  # Written out, because a role must name a function that needs the role to exist.
  function_arns = { for key, function in local.functions : key => "arn:${local.partition}:lambda:${local.region}:${local.account}:function:${function.name}" }

  functions_in_vpc    = [for key, function in local.functions : key if try(contains(var.vpc.functions, function.kind), false)]
  scheduled_functions = concat(["compact", "refresh"], [for name in keys(local.scheduled_pipelines) : "ingest/${name}"])
}

# Through S3, because a direct upload ends at 50 MB.
resource "aws_s3_object" "zip" {
  for_each = local.zips

  bucket      = aws_s3_bucket.lake.id
  key         = "functions/${each.key}.zip"
  source      = each.value
  source_hash = filebase64sha256(each.value)

  depends_on = [terraform_data.keep_data]
}

resource "aws_cloudwatch_log_group" "function" {
  for_each = local.functions

  name              = "/aws/lambda/${each.value.name}"
  retention_in_days = var.log_retention_days
}

resource "aws_lambda_function" "this" {
  for_each = local.functions

  function_name    = each.value.name
  role             = aws_iam_role.function[each.key].arn
  runtime          = "provided.al2023"
  handler          = "bootstrap"
  architectures    = [var.architecture]
  memory_size      = each.value.memory_mb
  timeout          = each.value.timeout_seconds
  s3_bucket        = aws_s3_object.zip[each.value.kind].bucket
  s3_key           = aws_s3_object.zip[each.value.kind].key
  source_code_hash = aws_s3_object.zip[each.value.kind].source_hash

  environment {
    variables = merge(var.environment, local.lake_environment, { FRAZIL_DEPLOYMENT = var.name, FRAZIL_METRICS = local.metrics_setting }, each.value.environment)
  }

  dynamic "vpc_config" {
    for_each = contains(local.functions_in_vpc, each.key) ? [var.vpc] : []

    content {
      subnet_ids         = vpc_config.value.subnet_ids
      security_group_ids = vpc_config.value.security_group_ids
    }
  }

  depends_on = [
    aws_cloudwatch_log_group.function,
    aws_iam_role_policy.function,
    aws_iam_role_policy_attachment.extra,
    aws_lakeformation_permissions.database,
    aws_lakeformation_permissions.tables,
    terraform_data.definitions,
  ]
}

resource "aws_lambda_function_url" "api" {
  function_name      = aws_lambda_function.this["api"].function_name
  authorization_type = "AWS_IAM"
}
