"""The checks that stand between a build and Lambda, on real binaries from the C compiler."""

import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/lib/function_zip.py"
HOST, OTHER = ("arm64", "x86_64") if platform.machine() == "aarch64" else ("x86_64", "arm64")


def build(folder, name, source, *flags):
    (folder / "source.c").write_text(source)
    subprocess.run(["cc", "source.c", "-o", name, *flags], cwd=folder, check=True)
    return folder / name


def needing_library(folder, version=None):
    """A program that calls `shiny` in libextra.so, or in a stand-in for a newer glibc's libm."""
    name = "libm.so.6" if version else "libextra.so"
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{name}"]
    if version:
        (folder / "versions").write_text(f"GLIBC_{version} {{ global: shiny; }};")
        flags.append("-Wl,--version-script=versions")
    library = build(folder, name, "int shiny(void) { return 0; }", *flags)
    return build(folder, "program", "int shiny(void); int main() { return shiny(); }", library)


def package(binary, architecture=HOST):
    archive = binary.parent / "function.zip"
    command = [sys.executable, SCRIPT, architecture, binary, archive]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert archive.exists() == (result.returncode == 0)
    return archive, result.stderr


@pytest.fixture
def plain(tmp_path):
    return build(tmp_path, "program", "int main() { return 0; }")


def test_a_sound_binary_becomes_an_executable_bootstrap(plain):
    archive, _ = package(plain)
    with zipfile.ZipFile(archive) as opened:
        assert opened.read("bootstrap") == plain.read_bytes()
        assert opened.getinfo("bootstrap").external_attr >> 16 == 0o100755


def test_the_zip_does_not_depend_on_the_time(plain):
    with zipfile.ZipFile(package(plain)[0]) as opened:
        assert opened.getinfo("bootstrap").date_time == (1980, 1, 1, 0, 0, 0)


@pytest.mark.parametrize("version", ["2.35", "2.100", "3.0", "ABI_DT_RELR"])
def test_a_newer_glibc_is_refused_with_the_symbol(tmp_path, version):
    assert f"needs glibc {version} (shiny)" in package(needing_library(tmp_path, version))[1]


@pytest.mark.parametrize("version", ["2.34", "2.4", "2.2.5"])
def test_an_older_glibc_passes(tmp_path, version):
    assert package(needing_library(tmp_path, version))[1] == ""


def test_a_library_that_lambda_lacks_is_refused(tmp_path):
    assert "needs libextra.so" in package(needing_library(tmp_path))[1]


def test_a_binary_past_the_size_limit_is_refused_and_its_old_zip_removed(plain):
    package(plain)
    with plain.open("ab") as file:
        file.truncate(250 * 2**20 + 1)
    assert "262,144,001 bytes" in package(plain)[1]


def test_the_wrong_architecture_is_refused(plain):
    assert f"not built for {OTHER}" in package(plain, OTHER)[1]


def test_a_file_that_is_no_binary_is_refused(tmp_path):
    (tmp_path / "program").write_text("#!/bin/sh\n")
    assert "not a Linux binary" in package(tmp_path / "program")[1]
