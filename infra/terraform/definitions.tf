# The SQL is the only list of pipelines. `frazil manifest` reads it at plan time, offline;
# `frazil apply` stores it in the lake before anything can invoke a function.

data "aws_caller_identity" "current" {}
data "aws_partition" "current" {}
data "aws_region" "current" {}

locals {
  sql_path = var.sql_dir != null ? var.sql_dir : var.sql_file

  # Each is one argument of the command. No shell reads them.
  variable_arguments = [for name, value in var.variables : "--var=${name}=${value}"]
  apply_arguments    = concat(local.variable_arguments, var.prune ? ["--prune"] : [])

  # A lookup file may have any name. Hidden files, states and saved plans change by themselves.
  sql_files = var.sql_dir == null ? {} : {
    for name in fileset(var.sql_dir, "**") : name => filesha256("${var.sql_dir}/${name}")
    if !can(regex("(^|/)\\.|\\.tfstate(\\.|$)|tfplan$", name))
  }
  sql_digest = var.sql_dir == null ? filesha256(var.sql_file) : sha256(jsonencode(local.sql_files))
}

data "external" "manifest" {
  program = concat([var.frazil_command, "manifest", "--terraform"], local.variable_arguments, ["--", local.sql_path])
  query   = var.environment

  lifecycle {
    postcondition {
      condition     = jsondecode(self.result.manifest).format == 2
      error_message = "This module and the frazil command are of different releases."
    }
  }
}

locals {
  account   = data.aws_caller_identity.current.account_id
  partition = data.aws_partition.current.partition
  region    = data.aws_region.current.region

  manifest = jsondecode(data.external.manifest.result.manifest)

  # AWS names take 64 plain characters. The hash keeps apart names that cleaning would join.
  pipeline_slugs = {
    for name in keys(local.manifest.pipelines) : name => (
      can(regex("^[A-Za-z0-9_]{1,26}$", name))
      ? name
      : "${substr(replace(name, "/[^A-Za-z0-9_]/", "_"), 0, 17)}-${substr(sha1(name), 0, 8)}"
    )
  }

  pipelines = {
    for name, pipeline in local.manifest.pipelines : name => merge(
      {
        function_name      = "${var.name}-ingest-${local.pipeline_slugs[name]}"
        memory_mb          = var.memory_mb.ingest
        timeout_seconds    = pipeline.mode == "push" ? 120 : 300
        batch_size         = 10000
        consumer_group_id  = null
        root_ca_secret_arn = null
        minimum_pollers    = null
        maximum_pollers    = null
      },
      pipeline,
      try(var.pipelines[name], {}),
    )
  }
  triggered_pipelines = { for name, pipeline in local.pipelines : name => pipeline if pipeline.mode != "pull" }
  scheduled_pipelines = { for name, pipeline in local.pipelines : name => pipeline if pipeline.mode != "push" }
}

resource "terraform_data" "definitions" {
  triggers_replace = concat([local.sql_digest, local.lake], local.apply_arguments)

  provisioner "local-exec" {
    interpreter = concat([var.frazil_command, "apply"], local.apply_arguments, ["--"])
    command     = local.sql_path
    environment = merge({ AWS_REGION = local.region }, var.environment, var.frazil_environment, local.lake_environment)
  }

  lifecycle {
    precondition {
      condition     = length(local.refusals) == 0
      error_message = join("\n\n", local.refusals)
    }
  }

  depends_on = [terraform_data.keep_data]
}

# Tells the functions what runs each pipeline, so that STOP and START find its triggers.
resource "aws_s3_object" "deployment" {
  bucket       = aws_s3_bucket.lake.id
  key          = "${local.lake_prefix}/_frazil/deployment.json"
  content_type = "application/json"
  content = jsonencode({
    format = 1
    pipelines = {
      for name, pipeline in local.pipelines : name => {
        mode     = pipeline.mode
        triggers = pipeline.mode != "pull" ? [aws_lambda_event_source_mapping.kafka[name].uuid] : []
      }
    }
  })

  depends_on = [terraform_data.keep_data]
}
