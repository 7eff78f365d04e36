# shellcheck shell=bash
# Sourced by every script: picks the server and names the folders. docs/development.md lists the variables.
set -euo pipefail

scripts=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
checkout=$(dirname "$scripts")
# Servers run as another user when we are root, so what they read cannot lie under a home folder.
prefix=${WINNOW_PREFIX:-/opt/pg_winnow}
cache=${WINNOW_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/pg_winnow}
target=${CARGO_TARGET_DIR:-$checkout/target}
extension_version=$(sed -n "s/^default_version = '\(.*\)'/\1/p" "$checkout/pg_winnow.control")
server_user=$(id -un)
if [ "$(id -u)" = 0 ]; then
  server_user=$(id -un postgres 2>/dev/null || echo nobody)
fi
export scripts checkout prefix cache target extension_version server_user

if [ -z "${PG_CONFIG:-}" ]; then
  case ${PG:-} in
    "") PG_CONFIG=$(command -v pg_config || echo /usr/lib/postgresql/15/bin/pg_config) ;;
    15) PG_CONFIG=/usr/lib/postgresql/15/bin/pg_config ;;
    *) PG_CONFIG=$prefix/pg$PG/bin/pg_config ;;
  esac
fi
# Debian's pg_config on the PATH is only a wrapper.
if bindir=$("$PG_CONFIG" --bindir 2>/dev/null); then
  PG_CONFIG=$bindir/pg_config
fi
# pgrx rebuilds its bindings whenever one of these changes.
export PG_CONFIG PGRX_PG_CONFIG_PATH=$PG_CONFIG CPATH=$prefix/include

say() { echo "==> $*" >&2; }

die() {
  echo "error: $*" >&2
  exit 1
}

major() { "$PG_CONFIG" --version | sed 's/^PostgreSQL \([0-9]*\).*/\1/'; }

is_debians_server() { [[ $PG_CONFIG = /usr/lib/postgresql/*/bin/pg_config ]]; }

package_name() { echo "pg_winnow-$extension_version-pg$(major)-linux-$(uname -m)"; }

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

as_server_user() {
  if [ "$(id -u)" = 0 ]; then (cd / && runuser -u "$server_user" -- "$@"); else "$@"; fi
}

# Prints a new folder that the server's user owns.
server_tempdir() {
  local dir
  dir=$(mktemp -d "${TMPDIR:-/tmp}/pg_winnow.XXXXXX")
  chown "$server_user" "$dir"
  echo "$dir"
}

# Runs a cargo subcommand on the extension, for the chosen server.
cargo_for_server() {
  (cd "$checkout" && cargo "$1" --locked --no-default-features --features "pg$(major)" "${@:2}")
}

# Copies the server under a folder and points PG_CONFIG at the copy. PostgreSQL finds its files relative to its
# programs, so those are real copies. All else is linked, except an installed pg_winnow.
stage_server() {
  local root=$1 bindir dir
  bindir=$("$PG_CONFIG" --bindir)
  for dir in --pkglibdir --sharedir --pkgincludedir; do
    dir=$("$PG_CONFIG" "$dir")
    mkdir -p "$root$dir"
    cp -Rsf "$dir/." "$root$dir"
  done
  find "$root" -name 'pg_winnow*' -type l -delete
  mkdir -p "$root$bindir"
  cp -RP "$bindir/." "$root$bindir"
  # conda writes the prefix into its programs instead, padded with NULs. Write the new one the same way.
  if [ -d "$bindir/../conda-meta" ]; then
    OLD=$(dirname "$bindir") ROOT=$root perl -0777 -pi -e \
      '$room = length $ENV{ROOT}; s{(?<=\0)(\Q$ENV{OLD}\E/[^\0]*\0)\0{$room}}{$ENV{ROOT}$1}g' \
      "$root$bindir"/{postgres,initdb,pg_ctl,pg_config}
  fi
  chmod -R a+rX "$root"
  PG_CONFIG=$root$bindir/pg_config
  [[ $("$PG_CONFIG" --pkglibdir) = "$root"/* ]] || die "the server in $bindir cannot be relocated"
}

# Readies cargo-pgrx to work on a copy of the server in $stage, with $data for its files. Both go when the script ends.
prepare_for_pgrx() {
  "$scripts/setup" pgrx
  # The copy's path is the same on every run, so that pgrx keeps its bindings.
  stage=/var/tmp/pg_winnow-pgrx-$(id -u)-$(cksum <<<"$target $PG_CONFIG" | cut -d ' ' -f 1)
  rm -rf "$stage"
  mkdir -m 755 "$stage"
  data=$(server_tempdir)
  trap 'rm -rf "$stage" "$data"' EXIT
  stage_server "$stage"
  [ "$(uname -m)" != x86_64 ] || export CARGO_PGRX_DISABLE_GC_SECTIONS_WORKAROUND=1
  export PGRX_PG_CONFIG_PATH=$PG_CONFIG PGRX_HOME=$cache/pgrx PATH=$cache/tools/bin:$PATH USER=$server_user
  mkdir -p "$PGRX_HOME"
  [ -f "$PGRX_HOME/config.toml" ] || echo '[configs]' >"$PGRX_HOME/config.toml"
  cd "$checkout" || exit
}

# check_installation WAY: the README's first SQL example works on the chosen server, which can also upgrade from 0.1.0.
check_installation() {
  local output example upgrade="SELECT path FROM pg_extension_update_paths('pg_winnow') WHERE source = '0.1.0'"
  example=$(awk '/^```sql/ { inside = 1; next } inside && /^```/ { exit } inside' "$checkout/README.md")
  output=$("$scripts/with-cluster" -c shared_preload_libraries= psql -X -v ON_ERROR_STOP=1 \
    <<<"$example SELECT 'winnow.statements'::regclass; $upgrade;")
  [[ $output = *"Custom Scan (PartitionTopN)"*"--$extension_version"* ]] || die "no PartitionTopN, or no upgrade: $output"
  say "installed by $1, the README's example works"
}
