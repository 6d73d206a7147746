"""The folder for iOS: a Swift package, around the one C file."""

from weebill.deploy import source_package
from weebill.deploy.package import MODEL, Package, Request

_C_TARGET = "Sources/CWeebill"


def build(request: Request) -> Package:
    advice = "In Xcode, add the folder as a local package."
    if request.model:
        advice += f" Add {MODEL} to your app's resources."
    files = source_package.template("ios")
    return source_package.package(request, files, advice, f"{_C_TARGET}/weebill.c", f"{_C_TARGET}/include/weebill.h")
