import CWeebill
import Foundation

/// A verified copy of a .wb file, which any sessions on any threads can share.
public final class Model: @unchecked Sendable {
    let handle: OpaquePointer?
    private let memory: AlignedMemory?

    public init(contentsOf url: URL) throws {
        guard url.isFileURL else { throw WeebillError(status: .file, message: "\(url) is not a file's URL") }
        var loaded: OpaquePointer?
        try check(url.withUnsafeFileSystemRepresentation { wb_model_load($0, &loaded) })
        handle = loaded
        memory = nil
    }

    public init(data: Data) throws {
        let copy = data.withUnsafeBytes { AlignedMemory(copying: $0) }
        var loaded: OpaquePointer?
        try check(wb_model_load_memory(copy.start, copy.count, &loaded))
        handle = loaded
        memory = copy
    }

    deinit { wb_model_free(handle) }

    /// A file can hold several networks.
    public var networks: [String] { list { wb_model_network(handle, $0) }.map { String(cString: $0) } }
}
