# One role a function. Only the API may change definitions, and only the API and compaction may
# delete a table's files. localstack/ checks recorded calls against these policies.

locals {
  lake_arn           = "${local.bucket_arn}/${local.lake_prefix}"
  glue_arn           = "arn:${local.partition}:glue:${local.region}:${local.account}"
  ingest_arn_pattern = "arn:${local.partition}:lambda:${local.region}:${local.account}:function:${var.name}-ingest-*"

  # Secrets Manager adds six characters to the name of a secret.
  secret_arns = {
    for id in toset(flatten([local.manifest.catalog_secrets, values(local.manifest.pipelines)[*].secrets])) :
    id => startswith(id, "arn:") ? id : "arn:${local.partition}:secretsmanager:${local.region}:${local.account}:secret:${id}-??????"
  }

  glue_resources = concat(
    ["${local.glue_arn}:catalog"],
    [for name in local.databases : "${local.glue_arn}:database/${name}"],
    [for name in local.databases : "${local.glue_arn}:table/${name}/*"],
  )
  reader_glue_resources = [for arn in local.glue_resources : arn if !endswith(trimsuffix(arn, "/*"), local.helper_suffix)]

  # One statement a role, since the list of databases is most of what a policy has room for.
  # Refresh makes a view with a new partitioning again, and moves or drops helper tables.
  table_grants = {
    for kind in keys(local.kind_grants) : kind => {
      Sid = "Commit"
      Action = concat(
        ["glue:GetDatabase", "glue:GetDatabases", "glue:GetTable", "glue:GetTables", "glue:CreateTable", "glue:UpdateTable"],
        contains(["api", "refresh"], kind) ? ["glue:DeleteTable"] : [],
      )
      Resource = local.glue_resources
    }
  }

  # A grant is a statement with fields of one type, so that lists of them concatenate.
  # One with no resources is left out.
  common_grants = [
    { Sid = "List", Action = ["s3:ListBucket"], Resource = [local.bucket_arn] },
    { Sid = "ReadAndWrite", Action = ["s3:GetObject", "s3:PutObject", "s3:AbortMultipartUpload"], Resource = ["${local.lake_arn}/*"] },
    { Sid = "Tidy", Action = ["s3:DeleteObject"], Resource = ["${local.lake_arn}/_frazil/*"] },
    { Sid = "BucketKey", Action = ["kms:Decrypt", "kms:GenerateDataKey"], Resource = compact([var.kms_key_arn]) },
    { Sid = "CatalogSecrets", Action = ["secretsmanager:GetSecretValue"], Resource = [for id in local.manifest.catalog_secrets : local.secret_arns[id]] },
  ]
  delete_data = { Sid = "DeleteData", Action = ["s3:DeleteObject"], Resource = ["${local.lake_arn}/*"] }

  # What a Kafka client in the function needs. The API has it too, for lag and for `doctor`.
  client_grants = {
    for name, pipeline in local.pipelines : name => {
      secrets    = [for id in pipeline.secrets : local.secret_arns[id]]
      registries = pipeline.glue_registry ? ["*"] : []
      topic      = coalesce(pipeline.topic, "*")
      # A trigger with no secret logs in by IAM wherever the cluster offers that.
      clusters = pipeline.auth == "iam" || (pipeline.auth == null && pipeline.mode != "pull") ? compact([pipeline.msk_cluster_arn]) : []
    }
  }

  pipeline_grants = {
    for name, client in local.client_grants : "ingest/${name}" => [
      { Sid = "Secrets", Action = ["secretsmanager:GetSecretValue"], Resource = client.secrets },
      # Glue authorises a look-up by version id against no named resource.
      { Sid = "Schemas", Action = ["glue:GetSchemaVersion"], Resource = client.registries },
      { Sid = "Connect", Action = ["kafka-cluster:Connect", "kafka-cluster:DescribeClusterDynamicConfiguration"], Resource = client.clusters },
      {
        Sid      = "ReadTopics"
        Action   = ["kafka-cluster:DescribeTopic", "kafka-cluster:ReadData"]
        Resource = [for arn in client.clusters : "${replace(arn, ":cluster/", ":topic/")}/${client.topic}"]
      },
      {
        Sid      = "JoinGroups"
        Action   = ["kafka-cluster:DescribeGroup", "kafka-cluster:AlterGroup"]
        Resource = [for arn in client.clusters : "${replace(arn, ":cluster/", ":group/")}/*"]
      },
    ]
  }

  # Lambda's pollers work under the function's role.
  poller_grants = {
    for name, pipeline in local.triggered_pipelines : "ingest/${name}" => [
      { Sid = "PollerSecrets", Action = ["secretsmanager:GetSecretValue"], Resource = compact([pipeline.credentials_secret_arn, pipeline.root_ca_secret_arn]) },
      { Sid = "FindBrokers", Action = ["kafka:DescribeCluster", "kafka:DescribeClusterV2", "kafka:GetBootstrapBrokers"], Resource = compact([pipeline.msk_cluster_arn]) },
    ]
  }

  api_clusters = distinct(flatten([for client in values(local.client_grants) : client.clusters]))
  kind_grants = {
    ingest  = []
    refresh = []
    compact = [local.delete_data]
    api = [
      local.delete_data,
      { Sid = "Secrets", Action = ["secretsmanager:GetSecretValue"], Resource = distinct(flatten([for client in values(local.client_grants) : client.secrets])) },
      { Sid = "Schemas", Action = ["glue:GetSchemaVersion"], Resource = distinct(flatten([for client in values(local.client_grants) : client.registries])) },
      {
        Sid      = "MeasureLag"
        Action   = ["kafka-cluster:Connect", "kafka-cluster:DescribeTopic"]
        Resource = flatten([for arn in local.api_clusters : [arn, "${replace(arn, ":cluster/", ":topic/")}/*"]])
      },
    ]
  }

  networked_functions = concat(local.functions_in_vpc, [
    for name, pipeline in local.triggered_pipelines : "ingest/${name}" if pipeline.msk_cluster_arn != null || var.vpc != null
  ])

  grants = {
    for key, function in local.functions : key => concat(
      local.common_grants,
      [local.table_grants[function.kind]],
      local.kind_grants[function.kind],
      try(local.pipeline_grants[key], []),
      try(local.poller_grants[key], []),
      [
        {
          Sid      = "Log"
          Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
          Resource = ["arn:${local.partition}:logs:${local.region}:${local.account}:log-group:/aws/lambda/${function.name}:*"]
        },
        { Sid = "FanOut", Action = ["lambda:InvokeFunction"], Resource = contains(local.scheduled_functions, key) ? [local.function_arns[key]] : [] },
        {
          Sid = "Network"
          Action = [
            "ec2:CreateNetworkInterface", "ec2:DeleteNetworkInterface", "ec2:DescribeNetworkInterfaces", "ec2:DescribeSecurityGroups",
            "ec2:DescribeSubnets", "ec2:DescribeVpcs", "ec2:AssignPrivateIpAddresses", "ec2:UnassignPrivateIpAddresses",
          ]
          Resource = contains(local.networked_functions, key) ? ["*"] : []
        },
      ],
    )
  }

  # A secret may have a key of the customer's, and one for MSK must. The role may use any key, but
  # only to have Secrets Manager open the secrets that it may read.
  decrypt_secrets = {
    for key, grants in local.grants : key => {
      Sid      = "DecryptSecrets"
      Effect   = "Allow"
      Action   = ["kms:Decrypt"]
      Resource = ["*"]
      Condition = {
        StringLike = {
          "kms:ViaService" = ["secretsmanager.*"]
          "kms:EncryptionContext:SecretARN" = distinct(flatten([
            for grant in grants : grant.Resource if contains(grant.Action, "secretsmanager:GetSecretValue")
          ]))
        }
      }
    }
  }

  keep_definitions = {
    Sid      = "KeepDefinitions"
    Effect   = "Deny"
    Action   = ["s3:PutObject", "s3:DeleteObject"]
    Resource = ["${local.lake_arn}/_frazil/definitions/*", "${local.lake_arn}/_frazil/deployment.json"]
  }

  switch_triggers = {
    Sid       = "SwitchTriggers"
    Effect    = "Allow"
    Action    = ["lambda:GetEventSourceMapping", "lambda:UpdateEventSourceMapping"]
    Resource  = ["arn:${local.partition}:lambda:${local.region}:${local.account}:event-source-mapping:*"]
    Condition = { ArnLike = { "lambda:FunctionArn" = local.ingest_arn_pattern } }
  }
}

resource "aws_iam_role" "function" {
  for_each = local.functions

  name = each.value.name
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "lambda.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "function" {
  for_each = local.functions

  name = "frazil"
  role = aws_iam_role.function[each.key].id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      [for grant in local.grants[each.key] : merge(grant, { Effect = "Allow" }) if length(grant.Resource) > 0],
      [for statement in [local.decrypt_secrets[each.key]] : statement if length(statement.Condition.StringLike["kms:EncryptionContext:SecretARN"]) > 0],
      [for statement in [local.keep_definitions] : statement if each.key != "api"],
      [for statement in [local.switch_triggers] : statement if contains(["api", "compact"], each.key) && length(local.triggered_pipelines) > 0],
    )
  })
}

resource "aws_iam_role_policy_attachment" "extra" {
  for_each = { for pair in setproduct(keys(local.functions), range(length(var.extra_policy_arns))) : "${pair[0]}/${pair[1]}" => pair }

  role       = aws_iam_role.function[each.value[0]].name
  policy_arn = var.extra_policy_arns[each.value[1]]
}
