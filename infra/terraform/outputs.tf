output "lake" {
  description = "The value of FRAZIL_LAKE. With FRAZIL_CATALOG=glue, the CLI works on this deployment."
  value       = local.lake
}

output "bucket" {
  description = "The bucket that holds the lake and the zips."
  value       = aws_s3_bucket.lake.id
}

output "databases" {
  description = "The Glue databases that the functions may use."
  value       = local.databases
}

output "api_url" {
  description = "The HTTP API. Requests are signed with SigV4 for the service `lambda`."
  value       = aws_lambda_function_url.api.function_url
}

output "api_caller_policy" {
  description = "An IAM policy that lets its holder call the API, and so run any statement."
  value = jsonencode({
    Version = "2012-10-17"
    Statement = [
      { Effect = "Allow", Action = "lambda:InvokeFunctionUrl", Resource = local.function_arns["api"] },
      {
        Effect    = "Allow"
        Action    = "lambda:InvokeFunction"
        Resource  = local.function_arns["api"]
        Condition = { Bool = { "lambda:InvokedViaFunctionUrl" = "true" } }
      },
    ]
  })
}

output "table_reader_policy" {
  description = "An IAM policy that lets another engine read the tables, and neither dead letters nor definitions."
  value = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      [
        for grant in [
          { Action = ["s3:ListBucket", "s3:GetBucketLocation"], Resource = [local.bucket_arn] },
          { Action = ["s3:GetObject"], Resource = ["${local.lake_arn}/*"] },
          { Action = ["kms:Decrypt"], Resource = compact([var.kms_key_arn]) },
          { Action = ["glue:GetDatabase", "glue:GetDatabases", "glue:GetTable", "glue:GetTables"], Resource = local.reader_glue_resources },
        ] : merge(grant, { Effect = "Allow" }) if length(grant.Resource) > 0
      ],
      [{ Effect = "Deny", Action = ["s3:GetObject"], Resource = ["${local.lake_arn}/_frazil/*"] }],
    )
  })
}

output "functions" {
  description = "Function names, by api, compact, refresh and ingest/PIPELINE."
  value       = { for key, function in aws_lambda_function.this : key => function.function_name }
}

output "roles" {
  description = "Role names, by the keys of `functions`."
  value       = { for key, role in aws_iam_role.function : key => role.name }
}

output "triggers" {
  description = "Event source mapping ids, by pipeline."
  value       = { for key, mapping in aws_lambda_event_source_mapping.kafka : key => mapping.uuid }
}

output "trigger_groups" {
  description = "The consumer group of each trigger, by pipeline, for Kafka's ACLs."
  value = {
    for key, mapping in aws_lambda_event_source_mapping.kafka : key =>
    concat(mapping.amazon_managed_kafka_event_source_config, mapping.self_managed_kafka_event_source_config)[0].consumer_group_id
  }
}
