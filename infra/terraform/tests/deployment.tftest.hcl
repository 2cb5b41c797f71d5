mock_provider "aws" {
  source = "./tests/mocks"
}

mock_provider "external" {}

override_resource {
  target = terraform_data.definitions
}

variables {
  sql_file      = "tests/fixtures/pipelines.sql"
  functions_dir = "tests/fixtures/functions"
}

override_data {
  target = data.external.manifest
  values = {
    result = {
      manifest = <<-JSON
        {"format": 1, "namespaces": ["shop"], "catalog_secrets": [], "pipelines": {
          "orders_in": {"mode": "push", "paused": false, "topic": "orders", "consumer_group_id": null, "bootstrap_servers": ["b:9092"],
            "msk_cluster_arn": "arn:aws:kafka:eu-west-1:111122223333:cluster/main/1234", "auth": "iam", "credentials_secret_arn": null,
            "read_committed": false, "starting_position": "TRIM_HORIZON", "starting_timestamp": null,
            "batch_window_seconds": 60, "schedules": [], "shards": 1, "period_seconds": 60, "secrets": [], "glue_registry": false},
          "clicks_in": {"mode": "push", "paused": true, "topic": "clicks", "consumer_group_id": "old-readers", "bootstrap_servers": ["b:9092"],
            "msk_cluster_arn": null, "auth": "scram-sha-512", "credentials_secret_arn": "arn:aws:secretsmanager:eu-west-1:111122223333:secret:kafka-AbCdEf",
            "read_committed": false, "starting_position": "TRIM_HORIZON", "starting_timestamp": null,
            "batch_window_seconds": 10, "schedules": [], "shards": 1, "period_seconds": 60, "secrets": ["arn:aws:secretsmanager:eu-west-1:111122223333:secret:kafka-AbCdEf"], "glue_registry": false},
          "shop.payments from the gateway": {"mode": "pull", "paused": false, "topic": null, "consumer_group_id": null, "bootstrap_servers": ["b:9092"],
            "msk_cluster_arn": null, "auth": null, "credentials_secret_arn": null,
            "read_committed": true, "starting_position": "TRIM_HORIZON", "starting_timestamp": null,
            "batch_window_seconds": 60, "schedules": ["cron(*/5 * * * ? *)"], "shards": 4, "period_seconds": 300, "secrets": [], "glue_registry": false}
        }}
      JSON
    }
  }
}

run "each_pushed_pipeline_gets_a_trigger" {
  command = plan

  assert {
    condition     = keys(aws_lambda_event_source_mapping.kafka) == ["clicks_in", "orders_in"]
    error_message = "The triggers do not follow the manifest."
  }

  assert {
    condition     = aws_lambda_event_source_mapping.kafka["orders_in"].enabled && !aws_lambda_event_source_mapping.kafka["clicks_in"].enabled
    error_message = "Only a paused pipeline starts with its trigger off."
  }

  assert {
    condition     = aws_lambda_event_source_mapping.kafka["clicks_in"].maximum_batching_window_in_seconds == 10
    error_message = "The window is not the pipeline's."
  }

  assert {
    condition     = aws_lambda_event_source_mapping.kafka["orders_in"].amazon_managed_kafka_event_source_config[0].consumer_group_id == "frazil-ingest-orders_in" && aws_lambda_event_source_mapping.kafka["clicks_in"].self_managed_kafka_event_source_config[0].consumer_group_id == "old-readers"
    error_message = "The group is neither the declared one nor the deployment's own."
  }
}

run "no_trigger_can_skip_a_batch" {
  command = plan

  assert {
    condition     = alltrue([for trigger in aws_lambda_event_source_mapping.kafka : length(trigger.destination_config) + length(trigger.filter_criteria) == 0 && trigger.function_response_types == null && trigger.bisect_batch_on_function_error == null])
    error_message = "A trigger can pass over records."
  }
}

run "a_pulled_pipeline_gets_a_schedule" {
  command = plan

  assert {
    condition     = [for schedule in aws_scheduler_schedule.this : schedule.schedule_expression] == ["rate(5 minutes)", "cron(*/5 * * * ? *)", "rate(1 minute)"]
    error_message = "The schedules are not those of compaction, the pull and refresh."
  }

  assert {
    condition     = [for key, schedule in local.schedules : jsondecode(schedule.input) if startswith(key, "pull-")] == [{ pipeline = "shop.payments from the gateway", shards = 4, seconds = 290 }]
    error_message = "The schedule does not name the pipeline and its shards."
  }
}

run "a_rare_job_is_not_taken_for_a_dead_one" {
  command = plan

  variables {
    job_interval_minutes = { compact = 60 }
  }

  assert {
    condition     = aws_scheduler_schedule.this["compact"].schedule_expression == "rate(60 minutes)" && aws_cloudwatch_metric_alarm.this["frazil-stale-compaction"].period == 3600
    error_message = "The alarm counts the time between two firings as silence."
  }
}

run "long_names_fit_the_limits_of_aws" {
  command = plan

  variables {
    name = "a-name-of-24-characters0"
  }

  assert {
    condition     = alltrue([for name in concat(values(local.functions)[*].name, keys(local.schedules)) : can(regex("^[A-Za-z0-9_-]{1,64}$", name))])
    error_message = "A name is too long, or has a character that AWS refuses."
  }
}

run "each_role_has_only_its_own_rights" {
  command = plan

  assert {
    condition     = jsondecode(aws_iam_role_policy.function["ingest/orders_in"].policy).Statement[*].Sid == ["List", "ReadAndWrite", "Tidy", "Commit", "Connect", "ReadTopics", "JoinGroups", "FindBrokers", "Log", "Network", "KeepDefinitions"]
    error_message = "The rights of an MSK pipeline changed."
  }

  assert {
    condition     = jsondecode(aws_iam_role_policy.function["refresh"].policy).Statement[*].Sid == ["List", "ReadAndWrite", "Tidy", "Commit", "DropTables", "Log", "FanOut", "KeepDefinitions"]
    error_message = "The rights of refresh changed."
  }

  assert {
    condition     = strcontains(aws_iam_role_policy.function["ingest/orders_in"].policy, "arn:aws:kafka:eu-west-1:111122223333:topic/main/1234/orders")
    error_message = "The topic is not granted by name."
  }

  assert {
    condition     = [for key, role in aws_iam_role_policy.function : key if strcontains(role.policy, "secret:kafka")] == ["api", "ingest/clicks_in"]
    error_message = "A secret is open to a function that does not use it."
  }
}

run "the_vpc_holds_ingest_and_self_managed_pollers" {
  command = plan

  variables {
    vpc = { subnet_ids = ["subnet-1"], security_group_ids = ["sg-1"] }
  }

  assert {
    condition     = alltrue([for key, function in aws_lambda_function.this : (length(function.vpc_config) == 1) == startswith(key, "ingest/")])
    error_message = "The wrong functions are in the VPC."
  }

  assert {
    condition     = toset(aws_lambda_event_source_mapping.kafka["clicks_in"].source_access_configuration[*].type) == toset(["SASL_SCRAM_512_AUTH", "VPC_SUBNET", "VPC_SECURITY_GROUP"])
    error_message = "The poller lacks its secret or its network."
  }

  assert {
    condition     = length(aws_lambda_event_source_mapping.kafka["orders_in"].source_access_configuration) == 0
    error_message = "An MSK trigger with IAM auth takes no access settings."
  }
}

run "data_is_private_encrypted_and_kept" {
  command = plan

  assert {
    condition     = !aws_s3_bucket.lake.force_destroy && keys(terraform_data.keep_data) == ["bucket frazil-111122223333-eu-west-1", "database shop"]
    error_message = "Destroy would delete data."
  }

  assert {
    condition     = aws_s3_bucket_public_access_block.lake.restrict_public_buckets && aws_lambda_function_url.api.authorization_type == "AWS_IAM"
    error_message = "The bucket or the API is public."
  }

  assert {
    condition     = one(aws_s3_bucket_server_side_encryption_configuration.lake.rule).apply_server_side_encryption_by_default[0].sse_algorithm == "AES256"
    error_message = "The bucket is not encrypted."
  }
}

run "an_existing_database_is_used_and_not_made" {
  command = plan

  variables {
    existing_databases = ["shop"]
  }

  assert {
    condition     = length(aws_glue_catalog_database.lake) == 0 && contains(local.glue_resources, "arn:aws:glue:eu-west-1:111122223333:table/shop/*")
    error_message = "The database is created, or not granted."
  }
}

run "every_alarm_has_a_section_in_the_runbook" {
  command = plan

  assert {
    condition     = toset(values(local.alarms)[*].runbook) == toset(["lag", "errors", "dead-letters", "stale-compaction", "stale-views"])
    error_message = "A kind of alarm is missing."
  }

  assert {
    condition     = alltrue([for alarm in local.alarms : strcontains(lower(file("../../docs/runbook.md")), "## ${replace(alarm.runbook, "-", " ")}\n")])
    error_message = "The runbook lacks a section."
  }
}
