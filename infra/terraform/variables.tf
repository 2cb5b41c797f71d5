variable "name" {
  description = "Prefix of every resource, and the Deployment dimension of the metrics."
  type        = string
  default     = "frazil"

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,22}[a-z0-9]$", var.name))
    error_message = "Use 2 to 24 lower-case letters, digits and inner hyphens, starting with a letter."
  }
}

variable "sql_file" {
  description = "The definitions, in one file. Functions, triggers, schedules, databases and permissions are derived from them."
  type        = string
  default     = null

  validation {
    condition     = (var.sql_file == null) != (var.sql_dir == null)
    error_message = "Set either sql_file or sql_dir."
  }

  validation {
    condition     = var.sql_file == null || try(fileexists(var.sql_file), false)
    error_message = "There is no such SQL file. Write its path as \"$${path.module}/pipelines.sql\", or a folder's in sql_dir."
  }
}

variable "sql_dir" {
  description = "In place of sql_file, a folder of SQL files and the lookup files that they load. A change of any file in it applies them again."
  type        = string
  default     = null

  validation {
    condition     = var.sql_dir == null || try(length(fileset(var.sql_dir, "**/*.[sS][qQ][lL]")) > 0, false)
    error_message = "There is no .sql file in such a folder. Write its path as \"$${path.module}/sql\"."
  }
}

variable "variables" {
  description = "The values of $${var:NAME} in the SQL, known at plan time. They are stored with the definitions, so none may be a secret."
  type        = map(string)
  default     = {}
  nullable    = false

  validation {
    condition     = alltrue([for name in keys(var.variables) : can(regex("^[^=:}\\n]+$", name))])
    error_message = "A name cannot be empty, or hold =, :, } or a line break."
  }

  validation {
    condition     = alltrue([for value in values(var.variables) : can(regex("^[^'\"`;\\r\\n]*$", value))])
    error_message = "A value cannot be null, or hold a quote, a semicolon or a line break."
  }
}

variable "prune" {
  description = "Drops the definitions that the SQL does not have, also those made through the API. Pipelines' tables keep their rows."
  type        = bool
  default     = false
  nullable    = false
}

variable "functions_dir" {
  description = "The folder with ingest.zip, api.zip, compact.zip and refresh.zip, as scripts/package-functions writes it."
  type        = string

  validation {
    condition     = alltrue([for kind in ["ingest", "api", "compact", "refresh"] : fileexists("${var.functions_dir}/${kind}.zip")])
    error_message = "The folder must hold ingest.zip, api.zip, compact.zip and refresh.zip. Run scripts/package-functions."
  }
}

variable "architecture" {
  description = "The architecture that the zips were built for."
  type        = string
  default     = "x86_64"

  validation {
    condition     = contains(["x86_64", "arm64"], var.architecture)
    error_message = "Use x86_64 or arm64."
  }
}

variable "frazil_command" {
  description = "The frazil binary on the machine that runs Terraform, of the same release as the zips."
  type        = string
  default     = "frazil"
}

variable "frazil_environment" {
  description = "Extra variables for `frazil apply`, which does not see the provider's settings: AWS_PROFILE, for one."
  type        = map(string)
  default     = {}
}

variable "bucket_name" {
  description = "The bucket to create. The default is NAME-ACCOUNT-REGION."
  type        = string
  default     = null
}

variable "kms_key_arn" {
  description = "A KMS key for the bucket. Without one, S3 manages the key."
  type        = string
  default     = null
}

variable "destroy_data" {
  description = "Lets Terraform delete the bucket, the databases and every table. Apply it before you destroy."
  type        = bool
  default     = false
}

variable "existing_databases" {
  description = "Glue databases that the functions may use and that this module must not create."
  type        = set(string)
  default     = []
}

variable "lake_formation" {
  description = "Grants the functions' roles their Lake Formation permissions, for a catalog that it governs. Terraform must run as a data lake administrator."
  type        = bool
  default     = false
}

variable "dead_letter_readers" {
  description = "ARNs of the roles and users that may read dead letters from the bucket, as `frazil dlq list` and `replay` do. The API always may."
  type        = list(string)
  default     = []
}

variable "pipelines" {
  description = <<-EOT
    Settings by pipeline name, all optional: memory_mb, timeout_seconds, batch_size, consumer_group_id,
    credentials_secret_arn, root_ca_secret_arn, minimum_pollers, maximum_pollers.
  EOT
  # An object type would drop unknown settings in silence, and some must be refused.
  type    = any
  default = {}

  validation {
    condition = alltrue([
      for settings in values(var.pipelines) : length(setintersection(keys(settings), [
        "consumption_mode", "maximum_retry_attempts", "maximum_record_age_in_seconds", "bisect_batch_on_function_error",
        "function_response_types", "destination_config", "on_failure", "filter_criteria", "parallelization_factor",
      ])) == 0
    ])
    error_message = "Queue mode, retry and age limits, bisection, partial responses, filters and on-failure destinations let a later batch pass an earlier one, which loses rows. Remove the setting: bad records become dead letters, and WHERE filters."
  }

  validation {
    condition = alltrue([
      for settings in values(var.pipelines) : length(setsubtract(keys(settings), [
        "memory_mb", "timeout_seconds", "batch_size", "consumer_group_id",
        "credentials_secret_arn", "root_ca_secret_arn", "minimum_pollers", "maximum_pollers",
      ])) == 0
    ])
    error_message = "A pipeline takes only memory_mb, timeout_seconds, batch_size, consumer_group_id, credentials_secret_arn, root_ca_secret_arn, minimum_pollers and maximum_pollers."
  }

  validation {
    condition     = alltrue([for settings in values(var.pipelines) : try(settings.timeout_seconds, 60) >= 30 && try(settings.timeout_seconds, 60) <= 840])
    error_message = "Use a timeout of 30 to 840 seconds: a run needs time to commit, and Lambda allows a Kafka trigger no more."
  }
}

variable "memory_mb" {
  description = "Memory by kind of function. 1,769 MB is one full core."
  type = object({
    ingest  = optional(number, 1024)
    api     = optional(number, 2048)
    compact = optional(number, 2048)
    refresh = optional(number, 2048)
  })
  default = {}
}

variable "job_interval_minutes" {
  description = "How often Scheduler asks which tables and views are due. Their own schedules are in the SQL file."
  type = object({
    compact = optional(number, 5)
    refresh = optional(number, 1)
  })
  default = {}

  validation {
    condition     = alltrue([for minutes in values(var.job_interval_minutes) : contains(range(1, 481), minutes)])
    error_message = "Use whole minutes from 1 to 480: the alarm on a job waits three intervals, and at most a day."
  }
}

variable "small_merge_minutes" {
  description = "How often fewer than 100,000 changes are merged into a table that has no `schedule` of its own. With 0, at every round."
  type        = number
  default     = 15

  validation {
    condition     = contains(range(0, 481), var.small_merge_minutes)
    error_message = "Use whole minutes from 0 to 480."
  }
}

variable "environment" {
  description = "Extra variables for every function: FRAZIL_LOG, and those that the SQL file names as $${env:NAME}."
  type        = map(string)
  default     = {}
}

variable "vpc" {
  description = "Where the brokers are reachable: for the pollers of self-managed triggers, and for the kinds of function listed."
  type = object({
    subnet_ids         = set(string)
    security_group_ids = set(string)
    functions          = optional(set(string), ["ingest"])
  })
  default = null

  validation {
    condition     = length(setsubtract(try(var.vpc.functions, []), ["ingest", "api", "compact", "refresh"])) == 0
    error_message = "The kinds of function are ingest, api, compact and refresh."
  }
}

variable "extra_policy_arns" {
  description = "Policies for every function, for what the SQL file does not reveal: another bucket, or S3 Tables."
  type        = list(string)
  default     = []
}

variable "log_retention_days" {
  description = "How long CloudWatch keeps the functions' logs."
  type        = number
  default     = 30
}

variable "dashboard" {
  description = "Whether to make a CloudWatch dashboard, and the metrics that it shows: $3 a month, and about $1 for each pipeline."
  type        = bool
  default     = false
}

variable "alarm_actions" {
  description = "What to notify when an alarm starts and ends, such as SNS topics."
  type        = list(string)
  default     = []
}

variable "alarm_thresholds" {
  description = "Records of lag, bytes of log that a PostgreSQL slot holds back, and seconds that a compaction or a refresh may be overdue."
  type = object({
    lag_records                = optional(number, 100000)
    slot_held_bytes            = optional(number, 5000000000)
    compaction_overdue_seconds = optional(number, 3600)
    refresh_overdue_seconds    = optional(number, 1800)
  })
  default = {}
}
