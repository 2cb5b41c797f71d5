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
        {"format": 2, "namespaces": ["shop"], "catalog_secrets": [], "pipelines": {
          "orders_in": {"mode": "wake", "is_default_mode": false, "table": "shop.orders", "paused": false, "topic": "orders",
            "bootstrap_servers": ["b:9092"], "msk_cluster_arn": "arn:aws:kafka:eu-west-1:111122223333:cluster/main/1234", "auth": null,
            "credentials_secret_arn": null, "security_protocol": null, "names_authority": false, "files": [], "starting_group": "old-readers",
            "starting_position": "TRIM_HORIZON", "starting_timestamp": null, "batch_window_seconds": 60, "schedules": ["cron(0/5 * * * ? *)"],
            "shards": 1, "period_seconds": 300, "secrets": [], "glue_registry": false},
          "clicks_in": {"mode": "push", "is_default_mode": false, "table": "shop.clicks", "paused": true, "topic": "clicks",
            "bootstrap_servers": ["b:9092"], "msk_cluster_arn": null, "auth": "scram-sha-512",
            "credentials_secret_arn": "arn:aws:secretsmanager:eu-west-1:111122223333:secret:kafka-AbCdEf", "security_protocol": "SASL_SSL",
            "names_authority": false, "files": [], "starting_group": null, "starting_position": "LATEST", "starting_timestamp": null,
            "batch_window_seconds": 10, "schedules": [], "shards": 1, "period_seconds": 300,
            "secrets": ["arn:aws:secretsmanager:eu-west-1:111122223333:secret:kafka-AbCdEf"], "glue_registry": false},
          "shop.payments from the gateway": {"mode": "pull", "is_default_mode": true, "table": "shop.{table}", "paused": false, "topic": null,
            "bootstrap_servers": ["b:9092"], "msk_cluster_arn": null, "auth": null, "credentials_secret_arn": null, "security_protocol": null,
            "names_authority": false, "files": [], "starting_group": null, "starting_position": "TRIM_HORIZON", "starting_timestamp": null,
            "batch_window_seconds": 60, "schedules": ["cron(*/5 * * * ? *)"], "shards": 4, "period_seconds": 300, "secrets": [],
            "glue_registry": false}
        }}
      JSON
    }
  }
}

run "each_woken_or_pushed_pipeline_gets_a_trigger" {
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
}

run "a_trigger_starts_in_a_new_group_and_latest_is_a_time" {
  command = plan

  assert {
    condition     = alltrue([for name, group in output.trigger_groups : can(regex("^frazil-ingest-${name}-[0-9a-f]{8}$", group))])
    error_message = "A trigger joins a group that may have offsets."
  }

  assert {
    condition     = aws_lambda_event_source_mapping.kafka["clicks_in"].starting_position == "AT_TIMESTAMP" && aws_lambda_event_source_mapping.kafka["clicks_in"].starting_position_timestamp == terraform_data.pipeline_began["clicks_in"].input
    error_message = "What arrives while the trigger comes up would be skipped."
  }
}

run "no_trigger_can_skip_a_batch" {
  command = plan

  assert {
    condition     = alltrue([for trigger in aws_lambda_event_source_mapping.kafka : length(trigger.destination_config) + length(trigger.filter_criteria) == 0 && trigger.function_response_types == null && trigger.bisect_batch_on_function_error == null])
    error_message = "A trigger can pass over records."
  }
}

run "each_pulled_or_woken_pipeline_gets_a_schedule" {
  command = plan

  assert {
    condition     = [for schedule in aws_scheduler_schedule.this : schedule.schedule_expression] == ["rate(5 minutes)", "cron(*/5 * * * ? *)", "rate(1 minute)", "cron(0/5 * * * ? *)"]
    error_message = "The schedules are not those of compaction, the pull, refresh and the sweep."
  }

  assert {
    condition     = [for key, schedule in local.schedules : jsondecode(schedule.input) if startswith(key, "pull-")] == [{ pipeline = "shop.payments from the gateway", shards = 4, seconds = 290 }]
    error_message = "The schedule does not name the pipeline and its shards."
  }

  assert {
    condition     = [for key, schedule in local.schedules : jsondecode(schedule.input).sweep if startswith(key, "sweep-")] == [true]
    error_message = "A sweep would commit what its trigger is about to announce."
  }
}

run "a_rare_job_is_not_taken_for_a_dead_one" {
  command = plan

  variables {
    job_interval_minutes = { compact = 60 }
  }

  assert {
    condition     = aws_scheduler_schedule.this["compact"].schedule_expression == "rate(60 minutes)" && aws_cloudwatch_metric_alarm.this["frazil-compact-silent"].period == 3600
    error_message = "The alarm counts the time between two firings as silence."
  }

  assert {
    condition     = aws_cloudwatch_metric_alarm.this["frazil-compact-errors"].evaluation_periods == 24 && aws_cloudwatch_metric_alarm.this["frazil-compact-errors"].datapoints_to_alarm == 2
    error_message = "Two failed runs of a rare job raise no alarm."
  }

  assert {
    condition     = aws_cloudwatch_metric_alarm.this["frazil-errors"].evaluation_periods == 2
    error_message = "A rare job slows the alarm of the others."
  }

  assert {
    condition     = alltrue([for filter in aws_cloudwatch_log_metric_filter.failures : contains(values(aws_cloudwatch_metric_alarm.this)[*].metric_name, filter.metric_transformation[0].name)])
    error_message = "No alarm reads a function's failures."
  }
}

run "charts_are_paid_for_only_on_request" {
  command = plan

  assert {
    condition     = length(aws_cloudwatch_dashboard.this) == 0 && jsondecode(local.metrics_setting).only_for_alarms
    error_message = "The default deployment has a dashboard, or its metrics."
  }

  assert {
    condition     = keys(aws_cloudwatch_log_metric_filter.failures) == keys(aws_lambda_function.this)
    error_message = "A function's failures are not counted."
  }
}

run "a_dashboard_gets_its_metrics" {
  command = plan

  variables {
    dashboard = true
  }

  assert {
    condition     = length(aws_cloudwatch_dashboard.this) == 1 && !jsondecode(local.metrics_setting).only_for_alarms
    error_message = "The dashboard is missing, or would be empty."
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
    condition     = jsondecode(aws_iam_role_policy.function["ingest/orders_in"].policy).Statement[*].Sid == ["List", "ReadAndWrite", "Tidy", "Commit", "Connect", "ReadTopics", "JoinGroups", "FindBrokers", "Log", "FanOut", "Network", "KeepDefinitions"]
    error_message = "The rights of an MSK pipeline changed. With no auth given, its trigger may log in by IAM."
  }

  assert {
    condition     = jsondecode(aws_iam_role_policy.function["refresh"].policy).Statement[*].Sid == ["List", "ReadAndWrite", "Tidy", "Commit", "Log", "FanOut", "KeepDefinitions"]
    error_message = "The rights of refresh changed."
  }

  assert {
    condition     = [for key, role in aws_iam_role_policy.function : key if strcontains(role.policy, "glue:DeleteTable")] == ["api", "refresh"]
    error_message = "The wrong roles may drop tables."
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

run "a_role_decrypts_only_the_secrets_that_it_reads" {
  command = plan

  assert {
    condition = {
      for key, role in aws_iam_role_policy.function : key => one([
        for statement in jsondecode(role.policy).Statement : statement.Condition.StringLike["kms:EncryptionContext:SecretARN"] if statement.Sid == "DecryptSecrets"
      ]) if strcontains(role.policy, "kms:")
    } == { for key in ["api", "ingest/clicks_in"] : key => ["arn:aws:secretsmanager:eu-west-1:111122223333:secret:kafka-AbCdEf"] }
    error_message = "A secret with a key of its own cannot be read, or another can."
  }
}

run "lake_formation_grants_each_role_its_databases" {
  command = plan

  variables {
    lake_formation = true
  }

  assert {
    condition     = length(aws_lakeformation_permissions.database) == 12 && [for key, grant in aws_lakeformation_permissions.tables : key if contains(grant.permissions, "DROP")] == ["api shop", "api shop__frazil", "refresh shop", "refresh shop__frazil"]
    error_message = "A role lacks its database, or may drop tables without need."
  }
}

run "only_named_principals_read_dead_letters" {
  command = plan

  variables {
    dead_letter_readers = ["arn:aws:iam::111122223333:role/on-call"]
  }

  assert {
    condition     = [for arn in jsondecode(aws_s3_bucket_policy.lake.policy).Statement[1].Condition.ArnNotLike["aws:PrincipalArn"] : basename(arn)] == ["frazil-api", "frazil-ingest-*", "on-call"]
    error_message = "The bucket's policy spares the wrong principals."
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
    error_message = "An MSK trigger without a secret takes no access settings."
  }
}

run "data_is_private_encrypted_and_kept" {
  command = plan

  assert {
    condition     = !aws_s3_bucket.lake.force_destroy && keys(terraform_data.keep_data) == ["bucket frazil-111122223333-eu-west-1", "database shop", "database shop__frazil"]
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
    condition     = toset(values(local.alarms)[*].runbook) == toset(["lag", "errors", "dead-letters", "silent"])
    error_message = "A kind of alarm is missing."
  }

  assert {
    condition     = alltrue([for alarm in local.alarms : strcontains(lower(file("../../docs/runbook.md")), "## ${replace(alarm.runbook, "-", " ")}\n")])
    error_message = "The runbook lacks a section."
  }
}
