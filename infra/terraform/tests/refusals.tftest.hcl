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
            "msk_cluster_arn": null, "auth": null, "credentials_secret_arn": null,
            "read_committed": false, "starting_position": "TRIM_HORIZON", "starting_timestamp": null,
            "batch_window_seconds": 60, "schedules": [], "shards": 1, "period_seconds": 60, "secrets": [], "glue_registry": false}
        }}
      JSON
    }
  }
}

run "allowed_settings_pass" {
  command = plan

  variables {
    pipelines = { orders_in = { batch_size = 500, minimum_pollers = 2 } }
  }

  assert {
    condition     = aws_lambda_event_source_mapping.kafka["orders_in"].batch_size == 500 && aws_lambda_event_source_mapping.kafka["orders_in"].provisioned_poller_config[0].minimum_pollers == 2
    error_message = "The settings did not reach the trigger."
  }
}

run "queue_mode" {
  command = plan

  variables {
    pipelines = { orders_in = { consumption_mode = "Queue" } }
  }

  expect_failures = [var.pipelines]
}

run "a_retry_limit" {
  command = plan

  variables {
    pipelines = { orders_in = { maximum_retry_attempts = 3 } }
  }

  expect_failures = [var.pipelines]
}

run "an_age_limit" {
  command = plan

  variables {
    pipelines = { orders_in = { maximum_record_age_in_seconds = 60 } }
  }

  expect_failures = [var.pipelines]
}

run "a_partial_response" {
  command = plan

  variables {
    pipelines = { orders_in = { function_response_types = ["ReportBatchItemFailures"] } }
  }

  expect_failures = [var.pipelines]
}

run "an_on_failure_destination" {
  command = plan

  variables {
    pipelines = { orders_in = { destination_config = { on_failure = "a queue" } } }
  }

  expect_failures = [var.pipelines]
}

run "a_timeout_past_the_limit" {
  command = plan

  variables {
    pipelines = { orders_in = { timeout_seconds = 900 } }
  }

  expect_failures = [var.pipelines]
}

run "settings_for_an_unknown_pipeline" {
  command = plan

  variables {
    pipelines = { order_in = { batch_size = 500 } }
  }

  expect_failures = [terraform_data.definitions]
}

run "read_committed_in_push_mode" {
  command = plan

  override_data {
    target = data.external.manifest
    values = {
      result = {
        manifest = <<-JSON
          {"format": 1, "namespaces": ["shop"], "catalog_secrets": [], "pipelines": {
            "orders_in": {"mode": "push", "paused": false, "topic": "orders", "consumer_group_id": null, "bootstrap_servers": ["b:9092"],
              "msk_cluster_arn": null, "auth": null, "credentials_secret_arn": null,
              "read_committed": true, "starting_position": "TRIM_HORIZON", "starting_timestamp": null,
              "batch_window_seconds": 60, "schedules": [], "shards": 1, "period_seconds": 60, "secrets": [], "glue_registry": false}
          }}
        JSON
      }
    }
  }

  expect_failures = [aws_lambda_event_source_mapping.kafka]
}

run "a_password_outside_secrets_manager" {
  command = plan

  override_data {
    target = data.external.manifest
    values = {
      result = {
        manifest = <<-JSON
          {"format": 1, "namespaces": ["shop"], "catalog_secrets": [], "pipelines": {
            "orders_in": {"mode": "push", "paused": false, "topic": "orders", "consumer_group_id": null, "bootstrap_servers": ["b:9092"],
              "msk_cluster_arn": null, "auth": "plain", "credentials_secret_arn": null,
              "read_committed": false, "starting_position": "TRIM_HORIZON", "starting_timestamp": null,
              "batch_window_seconds": 60, "schedules": [], "shards": 1, "period_seconds": 60, "secrets": [], "glue_registry": false}
          }}
        JSON
      }
    }
  }

  expect_failures = [aws_lambda_event_source_mapping.kafka]
}
