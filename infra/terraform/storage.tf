locals {
  bucket      = coalesce(var.bucket_name, "${var.name}-${local.account}-${local.region}")
  bucket_arn  = "arn:${local.partition}:s3:::${local.bucket}"
  lake_prefix = "lake"
  lake        = "s3://${local.bucket}/${local.lake_prefix}"

  lake_environment = { FRAZIL_LAKE = local.lake, FRAZIL_CATALOG = "glue" }

  # Views keep their helper tables in a second database. Each database that is made here gets one,
  # whether or not the SQL has a view in it: the API can add a view, and no function may make a database.
  helper_suffix  = "__frazil"
  user_databases = toset([for name in setunion(local.manifest.namespaces, var.existing_databases) : name if !endswith(name, local.helper_suffix)])
  own_helpers    = [for name in setsubtract(local.user_databases, var.existing_databases) : "${name}${local.helper_suffix}"]

  databases     = setunion(local.manifest.namespaces, local.own_helpers, var.existing_databases)
  own_databases = setsubtract(local.databases, var.existing_databases)
}

# Tells this lake from an earlier one of the same name.
resource "terraform_data" "lake_began" {
  input            = plantimestamp()
  triggers_replace = [local.bucket]

  lifecycle {
    ignore_changes = [input]
  }
}

resource "aws_s3_bucket" "lake" {
  bucket        = local.bucket
  force_destroy = var.destroy_data

  # With the `module` block deleted, no guard in this file runs. Terraform still keeps this order:
  # the bucket goes before the databases, and S3 refuses to delete one that holds a lake.
  depends_on = [aws_glue_catalog_database.lake, terraform_data.lake_began]
}

resource "aws_s3_bucket_public_access_block" "lake" {
  bucket                  = aws_s3_bucket.lake.id
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_server_side_encryption_configuration" "lake" {
  bucket = aws_s3_bucket.lake.id

  rule {
    bucket_key_enabled = var.kms_key_arn != null

    apply_server_side_encryption_by_default {
      sse_algorithm     = var.kms_key_arn == null ? "AES256" : "aws:kms"
      kms_master_key_id = var.kms_key_arn
    }
  }
}

# A killed function leaves upload parts that no listing shows, and that S3 bills.
resource "aws_s3_bucket_lifecycle_configuration" "lake" {
  bucket = aws_s3_bucket.lake.id

  rule {
    id     = "abort-unfinished-uploads"
    status = "Enabled"

    filter {}

    abort_incomplete_multipart_upload {
      days_after_initiation = 1
    }
  }
}

resource "aws_s3_bucket_policy" "lake" {
  bucket = aws_s3_bucket.lake.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Sid       = "RequireTls"
        Effect    = "Deny"
        Principal = "*"
        Action    = ["s3:*"]
        Resource  = [local.bucket_arn, "${local.bucket_arn}/*"]
        Condition = { Bool = { "aws:SecureTransport" = "false" } }
      },
      # They hold records as they came, with what a pipeline's query masks. So the right to read the
      # whole bucket does not reach them.
      {
        Sid       = "KeepDeadLettersPrivate"
        Effect    = "Deny"
        Principal = "*"
        Action    = ["s3:GetObject", "s3:GetObjectVersion"]
        Resource  = ["${local.lake_arn}/_frazil/dead-letters/*"]
        Condition = {
          ArnNotLike = {
            "aws:PrincipalArn" = concat(
              [for role in ["api", "ingest-*"] : "arn:${local.partition}:iam::${local.account}:role/${var.name}-${role}"],
              var.dead_letter_readers,
            )
          }
        }
      },
    ]
  })

  depends_on = [aws_s3_bucket_public_access_block.lake]
}

resource "aws_glue_catalog_database" "lake" {
  for_each = local.own_databases

  name        = each.key
  description = "Iceberg tables written by ${var.name}"
}

# Glue deletes a database together with its tables, and prevent_destroy can neither be switched
# off by a variable nor let the rest go. So these stand between the data and all that uses it:
# destroy removes what runs, stops here, and a later apply needs no import.
resource "terraform_data" "keep_data" {
  for_each = toset(concat(["bucket ${local.bucket}"], [for name in local.own_databases : "database ${name}"]))

  input = var.destroy_data

  provisioner "local-exec" {
    when    = destroy
    quiet   = true
    command = self.input ? "exit 0" : "echo Kept the $KEPT and its tables. To delete them, apply with destroy_data = true first. && exit 1"
    environment = {
      KEPT = each.key
    }
  }

  depends_on = [
    aws_glue_catalog_database.lake,
    aws_s3_bucket_lifecycle_configuration.lake,
    aws_s3_bucket_policy.lake,
    aws_s3_bucket_server_side_encryption_configuration.lake,
  ]
}
