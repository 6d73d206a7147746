// swift-tools-version:5.9
import PackageDescription

let package = Package(
    name: "Weebill",
    platforms: [.iOS(.v13), .macOS(.v11)],
    products: [.library(name: "Weebill", targets: ["Weebill", "CWeebill"])],
    targets: [
        .target(
            name: "CWeebill",
            // A Debug build would be about 50 times slower. Remove this line to publish the package with a version.
            cSettings: [.unsafeFlags(["-O2"])],
            linkerSettings: [.linkedLibrary("m", .when(platforms: [.linux]))]
        ),
        .target(name: "Weebill", dependencies: ["CWeebill"], resources: [.copy("PrivacyInfo.xcprivacy")]),
    ]
)
