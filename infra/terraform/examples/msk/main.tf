# Change events from Amazon MSK, pushed by Lambda's trigger with IAM auth. The function needs no
# VPC: Lambda's pollers use the cluster's subnets.

variable "functions_dir" {
  description = "The folder of zips that scripts/package-functions writes."
  type        = string
}

variable "cluster_arn" {
  description = "The MSK cluster, with IAM auth switched on."
  type        = string
}

data "aws_msk_bootstrap_brokers" "cluster" {
  cluster_arn = var.cluster_arn
}

module "frazil" {
  source = "../.."

  name          = "shop"
  sql_file      = "${path.module}/pipelines.sql"
  functions_dir = var.functions_dir
  alarm_actions = [aws_sns_topic.alarms.arn]

  environment = {
    CLUSTER_ARN = var.cluster_arn
    BROKERS     = data.aws_msk_bootstrap_brokers.cluster.bootstrap_brokers_sasl_iam
  }
}

resource "aws_sns_topic" "alarms" {
  name = "shop-alarms"
}

output "lake" {
  description = "The value of FRAZIL_LAKE."
  value       = module.frazil.lake
}

output "api_url" {
  description = "The HTTP API."
  value       = module.frazil.api_url
}
