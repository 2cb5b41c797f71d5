"""Checks that a binary can start on Lambda's provided.al2023, and zips it as `bootstrap`.

usage: function_zip.py ARCHITECTURE BINARY ZIP
"""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

NEWEST_GLIBC = (2, 34)
# The module uploads through S3, so the 50 MB limit of a direct upload does not apply.
LARGEST_BYTES = 250 * 1024 * 1024
MACHINES = {"x86_64": "Advanced Micro Devices X86-64", "arm64": "AArch64"}
# glibc's own parts and libgcc. The image has more, but promises none of it.
LIBRARIES = {
    "ld-linux-aarch64.so.1",
    "ld-linux-x86-64.so.2",
    "libc.so.6",
    "libdl.so.2",
    "libgcc_s.so.1",
    "libm.so.6",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
    "libutil.so.1",
}


def problems(binary: Path, architecture: str) -> list[str]:
    """Every reason why Lambda would refuse the binary or fail to start it."""
    readelf = subprocess.run(
        ["readelf", "--wide", "--file-header", "--dynamic", "--dyn-syms", "--version-info", binary],
        capture_output=True,
        text=True,
        check=False,
    )
    if readelf.returncode != 0:
        return [f"it is not a Linux binary: {readelf.stderr.strip()}"]
    found = []
    if MACHINES[architecture] not in readelf.stdout:
        found.append(f"it is not built for {architecture}")
    for version in sorted(set(re.findall(r"Name: GLIBC_(\S+)", readelf.stdout))):
        if is_too_new(version):
            symbols = re.findall(rf"(\w+)@GLIBC_{re.escape(version)} ", readelf.stdout)
            found.append(f"it needs glibc {version} ({', '.join(symbols)}), and Lambda has 2.34")
    for library in re.findall(r"\(NEEDED\).*\[(.+)\]", readelf.stdout):
        if library not in LIBRARIES:
            found.append(f"it needs {library}, which Lambda may lack: link it statically")
    if (size := binary.stat().st_size) > LARGEST_BYTES:
        found.append(f"it has {size:,} bytes, and Lambda takes {LARGEST_BYTES:,}")
    return found


def is_too_new(version: str) -> bool:
    """Versions with names, such as ABI_DT_RELR, all came after 2.34."""
    parts = version.split(".")
    return not all(map(str.isdigit, parts)) or tuple(map(int, parts)) > NEWEST_GLIBC


def write_zip(binary: Path, destination: Path) -> None:
    """Equal binaries give equal zips, so that Terraform sees no change where there is none."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    entry = zipfile.ZipInfo("bootstrap")
    entry.external_attr = 0o100755 << 16
    entry.compress_type = zipfile.ZIP_DEFLATED
    with (
        zipfile.ZipFile(destination, "w") as archive,
        archive.open(entry, "w") as inside,
        binary.open("rb") as source,
    ):
        shutil.copyfileobj(source, inside)


def main(architecture: str, binary: Path, destination: Path) -> None:
    destination.unlink(missing_ok=True)
    if found := problems(binary, architecture):
        sys.exit("\n".join(f"error: {binary} would not run on Lambda: {text}." for text in found))
    write_zip(binary, destination)
    unzipped, zipped = (path.stat().st_size / 2**20 for path in (binary, destination))
    print(f"{destination}: {zipped:.0f} MiB, {unzipped:.0f} MiB unzipped")


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in MACHINES:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
