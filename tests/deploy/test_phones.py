"""The Gradle library, whose Java and JNI run here on the desktop's Java, and the Swift package."""

import base64
import os
import plistlib
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import builds, one_file
from support.phone_models import NAME, expected, negation_of_any_rows, write_models

import weebill
from weebill.cli.main import main
from weebill.deploy import source_package, store, toolchain
from weebill.deploy.sources import Sources


@pytest.fixture(scope="module")
def android(tmp_path_factory):
    folder = tmp_path_factory.mktemp("android")
    assert main(["build", "--target", "android", "-o", str(folder)]) == 0
    return folder


def java_results(library, folder):
    """Of Checks.java, with the library's own CMake file."""
    home = Path(shutil.which(builds.tool("javac", "default-jdk-headless"))).resolve().parents[1]
    native = shutil.copytree(library / "src/main/cpp", folder / "cpp")
    assert (native / "weebill.c").read_bytes() == one_file.whole().read_bytes()
    (native / "weebill.c").write_text("")  # optimizing it takes a minute, so a build that is at hand stands in
    flags = "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror", f"-DCMAKE_SHARED_LINKER_FLAGS={one_file.unoptimized()}"
    cmake = builds.tool("cmake", "cmake")
    toolchain.call([cmake, "-S", native, "-B", folder / "lib", f"-DJAVA_HOME={home}", *flags])
    toolchain.call([cmake, "--build", folder / "lib"])
    sources = [*library.glob("src/main/java/**/*.java"), Path(__file__).with_name("java") / "Checks.java"]
    lints = "-Xlint:all,-options,-try", "-Werror"
    toolchain.call([home / "bin/javac", "-J-XX:TieredStopAtLevel=1", "--release", "8", *lints, "-d", folder, *sources])
    command = [
        home / "bin/java",
        "-Xcheck:jni",
        "--enable-native-access=ALL-UNNAMED",
        "-Djava.library.path=lib",
        "-cp",
        ".",
        "Checks",
    ]
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "") and "WARNING" not in done.stdout.upper()
    return {name: base64.b64decode(text) for name, _, text in (s.rpartition(" ") for s in done.stdout.splitlines())}


TEXTS = {
    "ports": f"[é: FLOAT32[-1, 2]] [{NAME}: FLOAT32[-1, 2]] true",
    "direct": "[-3.0, -4.0, -5.0, -6.0]-6.080",
    "heap": "[-3.0, -4.0, -5.0, -6.0]",
    "outgrown": "[-1.0, -2.0, -3.0, -4.0, -5.0, -6.0]",
    "kept": "[-1.0, -2.0, -3.0, -4.0, -5.0, -6.0][3, 2]",
    "no rows": "[0, 2]",
    "types": f"[-1.5, -2, -3, -4, {-(2**40)}]",
    "quantization": "0.25 3",
    "format": "i420",
    "lengths": "11222211",
}
FAILURES = {
    "missing": "FILE: no 🐦.wb: ",
    "nul": "ARGUMENT: .* NUL",
    "empty": "FORMAT: ",
    "damaged": "FORMAT: .*checksum",
    "network": "ARGUMENT: the file has no network named 'é'",
    "threads": "ARGUMENT: threads must be",
    "closed model": ".*IllegalStateException: the model is closed",
    "no shape": r"SHAPE: input 'é' needs a shape of 2 sizes, in place of \[-1, 2\]",
    "short": "ARGUMENT: input 'é' needs 32 bytes, not 24",
    "rank": "SHAPE: input 'é' needs a shape of 2 sizes",
    "fixed axis": "SHAPE: .*'é'",
    "negative": "SHAPE: .*'é'",
    "type": r"ARGUMENT: input 'é' needs float\[\], not int\[\]",
    "count": r"ARGUMENT: the model takes the inputs \[é\], but got 0",
    "null": ".*NullPointerException",
    "order": "ARGUMENT: .*nativeOrder",
    "output order": f"ARGUMENT: '{NAME}' .*nativeOrder",
    "alignment": "ARGUMENT: .*aligned",
    "no frames": "ARGUMENT: the model takes no frames",
    "no output": "ARGUMENT: the model has no output named 'z'",
    "output type": f"ARGUMENT: output '{NAME}' is FLOAT32",
    "tall frame": "ARGUMENT: plane 0 of the frame needs",
    "many planes": "ARGUMENT: a frame has from 1 to 3 planes",
    "no width": "SHAPE: ",
    "stride": "ARGUMENT: a stride cannot be negative",
    "cache": "ARGUMENT: ",
    "stopped": "STOPPED: ",
    **dict.fromkeys(("closed run", "closed reset", "closed ports"), ".*IllegalStateException: the session is closed"),
}


def test_java_gives_pythons_results_and_the_runtimes_messages(android, tmp_path):
    write_models(tmp_path)
    results = java_results(android, tmp_path)
    assert {name: results.pop(name).decode() for name in TEXTS} == TEXTS
    for name, pattern in FAILURES.items():
        assert re.match(pattern, results.pop(name).decode()), name
    wanted = expected(tmp_path)
    assert len(np.unique(wanted["conv"])) > 10
    assert [results.pop(f"loaded{way}") for way in range(6)] == [wanted["conv"].tobytes()] * 6
    for frame in ("i420", "rgbx"):
        np.testing.assert_allclose(np.frombuffer(results.pop(frame), np.float32), wanted[frame], 1e-6, equal_nan=False)
    assert not results


def test_the_swift_package_has_the_runtime_where_its_manifest_looks(cli):
    written = cli.json("build", "--target", "ios", "-o", "Weebill")["file_bytes"]
    manifest = Path("Weebill/Package.swift").read_text()
    targets = re.findall(r'\.target\(\s*name: "(\w+)"', manifest)
    assert {name.split("/")[1] for name in written if name.startswith("Sources/")} == set(targets)
    assert Path("Weebill/Sources/CWeebill/weebill.c").read_bytes() == one_file.whole().read_bytes()
    assert "Sources/CWeebill/include/weebill.h" in written and '.unsafeFlags(["-O2"])' in manifest
    (resource,) = re.findall(r'\.copy\("(.*?)"', manifest)
    (declared,) = plistlib.loads(Path("Weebill/Sources/Weebill", resource).read_bytes())["NSPrivacyAccessedAPITypes"]
    assert declared["NSPrivacyAccessedAPIType"].endswith("FileTimestamp")  # of fstat


def test_a_new_model_leaves_the_users_settings(cli, monkeypatch):
    build = "build", "--target", "android", "-o", "lib"
    cli.text(*build)
    Path("lib/build.gradle").write_text("mine")
    weebill.compile(negation_of_any_rows()).save("m.wb")
    for _ in range(2):
        assert "Kept your changes to build.gradle" in cli.text(*build, "m.wb")
    assert Path("lib/build.gradle").read_text() == "mine" and Path("lib/model.wb").exists()
    with monkeypatch.context() as newer_release:
        newer_release.setattr(source_package, "template", lambda name: {"build.gradle": b"new"})
        assert "build.gradle: it has changed" in cli.error(*build)
    Path("lib/src/main/cpp/weebill.h").write_text("mine")
    assert "weebill.h: it has changed" in cli.error(*build)


@pytest.mark.parametrize(
    ("target", "file", "folder"),
    [("ios", "out/Sources", "out"), ("x86_64-macos", "out/lib", "out"), ("ios", "a", "a/b")],
)
def test_a_file_in_a_folders_place_is_named_before_any_work(cli, monkeypatch, target, file, folder):
    monkeypatch.delattr(store, "made")
    Path("out").mkdir()
    Path(file).touch()
    assert f"the folder {file}: a file has that name" in cli.error("build", "--target", target, "-o", folder)


@pytest.mark.parametrize(
    ("template", "file", "enumeration"),
    [
        ("android", "src/main/java/org/weebill/Type.java", "wb_type"),
        ("android", "src/main/java/org/weebill/WeebillException.java", "wb_status"),
        ("ios", "Sources/Weebill/Tensor.swift", "wb_type"),
        ("ios", "Sources/Weebill/WeebillError.swift", "wb_status"),
    ],
)
def test_the_enumerations_follow_the_header(template, file, enumeration):
    in_c = re.search(rf"typedef enum {{([^}}]*)}} {enumeration};", Sources().header.read_text())[1]
    names = [name for name in re.findall(r"WB_(?:ERROR_)?(\w+) =", in_c) if name != "OK"]
    own = re.search(r"public enum [^{]*{([^;}]*)", source_package.template(template)[file].decode())[1]
    assert re.findall(r"\b(\w+)(?:\(.*\)| = 1)?(?:,|\s*$)", own.upper()) == names
