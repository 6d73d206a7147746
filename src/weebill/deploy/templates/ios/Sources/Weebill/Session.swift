import CWeebill
import Foundation

/// A `Tensor` or a `Frame`.
public protocol Input {}

/// Runs a model, and holds its memory, its state and its threads. Calls from threads take turns.
public final class Session: @unchecked Sendable {
    public let model: Model
    public let metadata: [String: String]
    private let handle: OpaquePointer?
    private let lock = NSLock()

    /// With 0 threads there is one for each big core. With no network it runs the file's first.
    public init(_ model: Model, threads: Int = 0, network: String? = nil) throws {
        var created: OpaquePointer?
        var options = wb_options()
        options.struct_bytes = MemoryLayout<wb_options>.stride
        options.threads = Int32(clamping: threads)
        try (network ?? "").withCString { name in
            options.network = network == nil ? nil : name
            try check(wb_session_create(model.handle, &options, &created))
        }
        let session = created
        let notes = list { wb_metadata_key(session, $0) }.map {
            (String(cString: $0), String(cString: wb_metadata(session, $0)))
        }
        self.model = model
        metadata = Dictionary(notes) { first, _ in first }
        handle = session
    }

    deinit { wb_session_free(handle) }

    public var inputs: [TensorPort] { locked { inputPorts } }
    public var outputs: [TensorPort] { locked { list { wb_output(handle, $0) }.map { TensorPort($0.pointee) } } }

    /// Takes the inputs in the model's order, and gives the outputs by name.
    public func run(_ inputs: Input...) throws -> [String: Tensor] { try run(inputs) }

    public func run(_ inputs: [Input]) throws -> [String: Tensor] {
        defer { withExtendedLifetime(inputs) {} }  // the runtime reads them in place
        return try locked {
            try set(inputs)
            try check(wb_run(handle))
            var results: [String: Tensor] = [:]
            for info in list({ wb_output(handle, $0)?.pointee }) {
                let port = TensorPort(info)
                let bytes = UnsafeRawBufferPointer(start: info.data, count: info.bytes)
                results[port.name] = Tensor(bytes: bytes, type: port.type, shape: port.shape)
            }
            return results
        }
    }

    /// Puts the state that outlives a run back to its first contents, and empties a cache.
    public func reset() { locked { wb_reset(handle) } }

    /// Starts the model's random numbers again.
    public func setSeed(_ seed: UInt64) { locked { wb_set_seed(handle, seed) } }

    /// How many positions the cache holds, or -1 if no state of the model grows.
    public var cacheLength: Int { locked { Int(wb_cache_length(handle)) } }

    /// Forgets the positions from `length` on.
    public func truncateCache(to length: Int) throws {
        try locked { try check(wb_truncate_cache(handle, Int64(length))) }
    }

    private var inputPorts: [TensorPort] { list { wb_input(handle, $0) }.map { TensorPort($0.pointee) } }

    private func locked<Result>(_ body: () throws -> Result) rethrows -> Result {
        lock.lock()
        defer { lock.unlock() }
        return try body()
    }

    /// Every input is set at each run, so the runtime never reads the memory of an earlier one.
    private func set(_ inputs: [Input]) throws {
        let ports = inputPorts
        guard inputs.count == ports.count else {
            let message = "the model takes the inputs \(ports.map(\.name)), but got \(inputs.count)"
            throw WeebillError(status: .argument, message: message)
        }
        let shapes = try zip(inputs, ports).map { try newShape(of: $0, for: $1) }
        if shapes.contains(where: { $0 != nil }) {
            let sizes = shapes.map { shape in shape.map { Tensor($0.map { Int64($0) }).memory } }
            defer { withExtendedLifetime(sizes) {} }
            let pointers = sizes.map { UnsafePointer($0?.start.assumingMemoryBound(to: Int64.self)) }
            try check(wb_resize(handle, pointers, nil))
        }
        for case let frame as Frame in inputs { try frame.set(in: handle) }  // first, because it may resize the session
        for case let (index, tensor as Tensor) in inputs.enumerated() {
            try check(wb_set_input(handle, Int32(index), tensor.memory.start, tensor.memory.count))
        }
    }

    /// It is nil if the port keeps its sizes. It throws if the input does not suit the port.
    private func newShape(of input: Input, for port: TensorPort) throws -> [Int]? {
        if input is Frame, metadata["preprocess", default: port.name] == port.name { return nil }
        guard let tensor = input as? Tensor, tensor.type == port.type else {
            throw WeebillError(status: .argument, message: "input '\(port.name)' needs a Tensor of \(port.type)")
        }
        let shape = tensor.shape ?? port.shape
        guard shape.count == port.shape.count, shape.allSatisfy({ $0 >= 0 }) else {
            let message = "input '\(port.name)' needs a shape of \(port.shape.count) sizes, in place of \(port.shape)"
            throw WeebillError(status: .shape, message: message)
        }
        return shape == port.shape ? nil : shape
    }
}
