"""The folder for Android: a Gradle library with a Java API, around the one C file."""

from weebill.deploy import source_package
from weebill.deploy.package import MODEL, Package, Request


def build(request: Request) -> Package:
    advice = "Add the folder to your Gradle project as a module."
    if request.model:
        advice += f" Copy {MODEL} to your app's src/main/assets."
    files = source_package.template("android")
    return source_package.package(request, files, advice, "src/main/cpp/weebill.c", "src/main/cpp/weebill.h")
