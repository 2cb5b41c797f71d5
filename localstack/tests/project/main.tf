# A folder of SQL files on the emulator. No function starts, so the zips are placeholders.

variable "endpoint" { type = string }
variable "frazil" { type = string }
variable "variables" { type = map(string) }
variable "prune" { type = bool }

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

  name           = "project"
  bucket_name    = "project"
  sql_dir        = "${path.module}/sql"
  variables      = var.variables
  prune          = var.prune
  frazil_command = var.frazil
  functions_dir  = "../../../infra/terraform/tests/fixtures/functions"
}
