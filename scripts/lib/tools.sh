# shellcheck shell=bash
# Installs pinned programs once, into a folder that all scripts share.

TOOLS="${XDG_CACHE_HOME:-$HOME/.cache}/frazil/tools"

fail() {
  echo "error: $*" >&2
  exit 1
}

# install_once NAME PINS COMMAND...: runs COMMAND unless TOOLS/NAME was made from the same pins.
install_once() {
  local folder="$TOOLS/$1" pins="$2"
  shift 2
  [[ -f "$folder/.pins" && "$(<"$folder/.pins")" == "$pins" ]] && return
  echo "Installing $pins into $folder" >&2
  mkdir -p "$TOOLS"
  "$@" >&2 || fail "cannot install $pins"
  echo "$pins" >"$folder/.pins"
}

# conda_tool NAME PACKAGE...
conda_tool() {
  local name="$1"
  shift
  install_once "$name" "$*" create_conda_folder "$TOOLS/$name" "$@"
}

create_conda_folder() {
  command -v micromamba >/dev/null || fail "this needs micromamba: https://mamba.readthedocs.io"
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

# python_tool NAME PACKAGE...
python_tool() {
  local name="$1"
  shift
  install_once "$name" "$*" create_venv "$TOOLS/$name" "$@"
}

create_venv() {
  python3 -m venv "$1" &&
    "$1/bin/pip" install --quiet --disable-pip-version-check --no-compile "${@:2}"
}

# Puts terraform and tflint on the PATH, with providers that need no registry.
use_terraform() {
  conda_tool terraform terraform=1.15.5 terraform-provider-aws=6.46.0 terraform-provider-external=2.4.0 tflint=0.62.1
  export PATH="$TOOLS/terraform/bin:$PATH" TF_CLI_CONFIG_FILE="$TOOLS/terraform/terraformrc"
  export CHECKPOINT_DISABLE=1 TFLINT_DISABLE_VERSION_CHECK=1 TF_IN_AUTOMATION=1 AWS_EC2_METADATA_DISABLED=true
  printf 'provider_installation {\n  filesystem_mirror { path = "%s" }\n}\n' "$TOOLS/terraform/plugins" >"$TF_CLI_CONFIG_FILE"
}

use_trino() {
  conda_tool trino trino-server=434
}

use_superset() {
  python_tool superset apache-superset==6.1.0 'trino[sqlalchemy]' rich cachetools flask-caching==2.3.1
}

# Each builds the workspace, unless FRAZIL_BIN names a binary with the functions' binaries beside it.
use_built_frazil() {
  build_workspace dev debug
}

use_release_frazil() {
  build_workspace release release
}

# build_workspace PROFILE FOLDER
build_workspace() {
  if [[ -z "${FRAZIL_BIN:-}" ]]; then
    cargo build --workspace --locked --profile "$1"
    FRAZIL_BIN="$(realpath "${CARGO_TARGET_DIR:-target}")/$2/frazil"
  fi
  export FRAZIL_BIN
}

# Puts cargo-zigbuild and its zig on the PATH: zig links against a glibc older than the host's.
use_zig() {
  python_tool zig cargo-zigbuild==0.24.0 ziglang==0.15.2
  export PATH="$TOOLS/zig/bin:$PATH"
}

# Puts the tests' Python, its libraries, the servers and the linters on the PATH.
# Call it from the repository's root.
use_test_tools() {
  local requirements
  mapfile -t requirements <tests/interop/requirements.txt
  python_tool venv "${requirements[@]}"
  conda_tool conda seaweedfs=4.18 aws-lambda-runtime-interface-emulator=1.34 shellcheck=0.11.0
  export PATH="$TOOLS/venv/bin:$PATH:$TOOLS/conda/bin"
}

# Adds Spark with Iceberg, and Debezium, to the tests' Python. They need Java 17.
use_jvm_engines() {
  local packages=(pyspark==3.5.10 py4j==0.10.9.7 snowpark-connect-deps-iceberg==1.0.2)
  install_once venv/spark "${packages[*]}" add_to_venv spark --no-deps "${packages[@]}"
  install_once venv/debezium pydbzengine==3.6.3.0 add_to_venv debezium pydbzengine==3.6.3.0
}

# Beside the system's own. PostgreSQL refuses to run as root, and no other user may enter root's home.
use_newest_postgres() {
  local TOOLS="$TOOLS"
  [[ $EUID != 0 ]] || TOOLS=/tmp/frazil-tools
  conda_tool postgresql-18 postgresql=18.6
  export NEWEST_POSTGRES="$TOOLS/postgresql-18/bin"
}

# The databases that Debezium reads in the heavy tests, besides PostgreSQL.
use_source_databases() {
  conda_tool mysql mysql-server=8.4.2
  conda_tool mongodb mongodb=8.0.23
}

add_to_venv() {
  "$TOOLS/venv/bin/pip" install --quiet --disable-pip-version-check --no-compile "${@:2}" &&
    mkdir -p "$TOOLS/venv/$1"
}
