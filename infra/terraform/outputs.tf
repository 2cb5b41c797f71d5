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
