// swift-tools-version:5.9
import PackageDescription

let package = Package(
    name: "Checks",
    platforms: [.macOS(.v11)],
    dependencies: [.package(path: "Weebill")],
    targets: [.executableTarget(name: "Checks", dependencies: ["Weebill"])]
)
