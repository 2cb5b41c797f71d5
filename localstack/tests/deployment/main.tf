# The module on the emulator. Endpoints and keys come from the environment.

variable "endpoint" { type = string }
variable "brokers" { type = string }
variable "bank_url" { type = string }
variable "frazil" { type = string }
variable "functions_dir" { type = string }

variable "destroy_data" {
  type    = bool
  default = false
}

provider "aws" {
  s3_use_path_style = true
  max_retries       = 2

  # S3 Control puts the account before the host name. Through a proxy, that name need not resolve.
  http_proxy  = var.endpoint
  https_proxy = var.endpoint

  endpoints {
    s3control = replace(var.endpoint, "127.0.0.1", "localhost")
  }
}

module "frazil" {
  source = "../../../infra/terraform"

  name           = "shop"
  sql_file       = "${path.module}/pipelines.sql"
  frazil_command = var.frazil
  functions_dir  = var.functions_dir
  destroy_data   = var.destroy_data
  environment    = { BROKERS = var.brokers, BANK_URL = var.bank_url }

  job_interval_minutes = { compact = 1 }
  small_merge_minutes  = 0
}

output "frazil" {
  value = module.frazil
}
