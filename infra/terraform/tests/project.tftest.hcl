mock_provider "aws" {
  source = "./tests/mocks"
}

mock_provider "external" {}

override_resource {
  target = terraform_data.definitions
}

variables {
  sql_dir       = "tests/fixtures/project"
  functions_dir = "tests/fixtures/functions"
}

override_data {
  target = data.external.manifest
  values = {
    result = {
      manifest = <<-JSON
        {"format": 2, "namespaces": ["marts", "marts__frazil", "web"], "catalog_secrets": [], "pipelines": {}}
      JSON
    }
  }
}

run "every_file_of_a_folder_counts_but_the_hidden_ones" {
  command = plan

  assert {
    condition     = keys(local.sql_files) == tolist(["marts/countries.csv", "marts/revenue.sql", "sources.sql"])
    error_message = "The files that are watched are ${join(", ", keys(local.sql_files))}."
  }

  assert {
    condition     = terraform_data.definitions.triggers_replace == [sha256(jsonencode(local.sql_files)), output.lake]
    error_message = "A changed file would not be applied."
  }
}

run "a_single_file_is_applied_for_its_own_changes_alone" {
  command = plan

  variables {
    sql_dir  = null
    sql_file = "tests/fixtures/pipelines.sql"
  }

  assert {
    condition     = terraform_data.definitions.triggers_replace == [filesha256(var.sql_file), output.lake]
    error_message = "An upgrade of the module would apply the file again."
  }
}

run "variables_reach_both_commands_and_prune_only_apply" {
  command = plan

  variables {
    variables = { env = "prod", note = "a=b $(c) *" }
    prune     = true
  }

  assert {
    condition     = data.external.manifest.program == tolist(["frazil", "manifest", "--terraform", "--var=env=prod", "--var=note=a=b $(c) *", "--", var.sql_dir])
    error_message = "The command is ${jsonencode(data.external.manifest.program)}."
  }

  assert {
    condition     = slice(terraform_data.definitions.triggers_replace, 2, 5) == ["--var=env=prod", "--var=note=a=b $(c) *", "--prune"]
    error_message = "A new value, or the switch, would not be applied."
  }
}

run "each_database_has_one_for_helper_tables_that_readers_do_not_see" {
  command = plan

  assert {
    condition     = keys(aws_glue_catalog_database.lake) == ["marts", "marts__frazil", "web", "web__frazil"]
    error_message = "A view that the API makes would have nowhere to keep its helper tables."
  }

  assert {
    condition     = alltrue([for role in aws_iam_role_policy.function : strcontains(role.policy, ":table/web__frazil/*")])
    error_message = "A function cannot reach the helper tables."
  }

  assert {
    condition     = strcontains(output.table_reader_policy, ":table/marts/*") && !strcontains(output.table_reader_policy, "__frazil")
    error_message = "Readers lack a database, or see the helper tables."
  }
}

run "an_existing_database_gets_one_only_for_a_view_in_the_sql" {
  command = plan

  variables {
    existing_databases = ["marts", "web", "crm", "crm__frazil"]
  }

  assert {
    condition     = keys(aws_glue_catalog_database.lake) == ["marts__frazil"] && output.databases == toset(["crm", "crm__frazil", "marts", "marts__frazil", "web"])
    error_message = "The module makes a database that may be another deployment's."
  }
}

run "both_a_file_and_a_folder" {
  command = plan

  variables {
    sql_file = "tests/fixtures/pipelines.sql"
  }

  expect_failures = [var.sql_file]
}

run "neither_a_file_nor_a_folder" {
  command = plan

  variables {
    sql_dir = null
  }

  expect_failures = [var.sql_file]
}

run "a_folder_without_sql" {
  command = plan

  variables {
    sql_dir = "tests/fixtures/functions"
  }

  expect_failures = [var.sql_dir]
}

run "a_value_with_a_quote" {
  command = plan

  variables {
    variables = { env = "it's" }
  }

  expect_failures = [var.variables]
}

run "a_name_with_an_equals_sign" {
  command = plan

  variables {
    variables = { "a=b" = "c" }
  }

  expect_failures = [var.variables]
}

run "a_variable_that_only_apply_would_see" {
  command = plan

  variables {
    frazil_environment = { FRAZIL_VAR_env = "prod" }
  }

  expect_failures = [terraform_data.definitions]
}
