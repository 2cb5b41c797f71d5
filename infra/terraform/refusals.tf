# What would deploy and then not work, or skip records. Each stops the plan, with the step to take.

locals {
  ingest_is_in_vpc = try(contains(var.vpc.functions, "ingest"), false)

  # In the default mode the function reads from the brokers itself. A mode that is written out says
  # that it can, or need not.
  function_refusals = {
    for name, p in local.pipelines : name => [
      for refusal in [
        {
          applies = !local.ingest_is_in_vpc && (var.vpc != null || (p.msk_cluster_arn != null && !strcontains(join(",", p.bootstrap_servers), "-public.")))
          text    = "reads from the brokers, and its function is outside their VPC. Set `vpc`, with \"ingest\" among its `functions`."
        },
        {
          applies = length(p.files) > 0
          text    = "names a file in ${join(", ", p.files)}, which its function does not have. Refer to a secret in the matching .pem option."
        },
        {
          applies = p.root_ca_secret_arn != null && !p.names_authority
          text    = "has an authority that only its trigger is told of. Give its connection 'ssl.ca.pem' too."
        },
      ] : "${refusal.text} Or write out a mode: 'wake' if the function does reach the brokers, or 'push' to take the records of the trigger's events, with the risks in docs/aws.md."
      if refusal.applies
    ] if p.mode == "wake" && p.is_default_mode
  }

  trigger_refusals = {
    for name, p in local.triggered_pipelines : name => [
      for refusal in [
        {
          applies = p.auth != null && p.auth != "iam" && p.credentials_secret_arn == null
          text    = "has a trigger, which needs its credentials in Secrets Manager. Refer to the secret by its ARN in the SQL file, or set credentials_secret_arn in `pipelines`."
        },
        {
          applies = p.security_protocol == "SASL_PLAINTEXT"
          text    = "has a trigger, which logs in only over TLS. Use a SASL_SSL listener, or give it mode = 'pull'."
        },
        {
          applies = p.msk_cluster_arn != null && contains(["plain", "scram-sha-256"], coalesce(p.auth, "none"))
          text    = "has an MSK trigger, whose only password login is SCRAM-SHA-512. Set 'sasl.mechanism' to that."
        },
        {
          applies = length([for other in keys(local.triggered_pipelines) : other if local.chosen_groups[name] != null && local.chosen_groups[other] == local.chosen_groups[name]]) > 1
          text    = "shares its trigger's consumer group with another pipeline, so each would get only some of the records. Give it a group of its own."
        },
      ] : refusal.text if refusal.applies
    ]
  }

  # Without a trigger, `extra_policy_arns` may hold the rights instead.
  iam_refusals = {
    for name, p in local.pipelines : name => ["uses IAM auth, and its rights are granted on a cluster. Give its connection 'msk.cluster_arn'."]
    if p.auth == "iam" && p.msk_cluster_arn == null && (p.mode != "pull" || length(var.extra_policy_arns) == 0)
  }

  refusals = concat(
    [for name in setsubtract(keys(var.pipelines), keys(local.pipelines)) : "`pipelines` has settings for ${name}, which the SQL does not define."],
    # It would reach `frazil apply` and not `frazil manifest`, so that the two could disagree.
    [
      for name in setunion(keys(var.environment), keys(var.frazil_environment)) : "Set ${trimprefix(name, "FRAZIL_VAR_")} in `variables`, and not as ${name}."
      if startswith(name, "FRAZIL_VAR_")
    ],
    flatten([
      for refusals in [local.function_refusals, local.trigger_refusals, local.iam_refusals] : [
        for name, texts in refusals : [for text in texts : "Pipeline ${name} ${text}"]
      ]
    ]),
  )
}
