// Uses the Swift API on the files that support/swift_package.py writes. It traps at the first wrong result.
import Foundation
import Weebill

func read(_ name: String) throws -> Data { try Data(contentsOf: URL(fileURLWithPath: name)) }

func open(_ name: String) throws -> Session { try Session(Model(contentsOf: URL(fileURLWithPath: name)), threads: 2) }

func expect<Value: Equatable>(_ got: Value, _ wanted: Value, line: UInt = #line) {
    if got != wanted { fatalError("\(got) is not \(wanted)", line: line) }
}

func fails(_ status: WeebillError.Status, _ part: String, line: UInt = #line, _ body: () throws -> Any) {
    do {
        _ = try body()
        fatalError("it did not fail", line: line)
    } catch {
        expect((error as? WeebillError)?.status, status, line: line)
        if !error.localizedDescription.contains(part) { fatalError("the message is: \(error)", line: line) }
    }
}

func loading() throws {
    let x = try read("conv.bin").withUnsafeBytes { Tensor(bytes: $0, type: .int8) }
    for model in [try Model(contentsOf: URL(fileURLWithPath: "鳥 🐦.wb")), try Model(data: read("conv.wb"))] {
        let session = try Session(model, network: model.networks[0])
        expect(try session.run(x)["y0"]!.withUnsafeBytes { Data($0) }, try read("conv.expected"))
        expect([session.inputs[0].scale, Float(session.inputs[0].zeroPoint)], [0.25, 3])
        fails(.argument, "no network named 'é'") { try Session(model, network: "é") }
        fails(.argument, "threads") { try Session(model, threads: .max) }
    }
    fails(.file, "no 🐦.wb") { try open("no 🐦.wb") }
    fails(.format, "not a .wb file") { try Model(data: Data()) }
    fails(.format, "cut short") { try Model(data: read("conv.wb").dropLast()) }
}

func freeSizes() throws {
    let session = try open("free.wb"), x: [Float] = [1, 2, 3, 4, 5, 6]
    expect([session.inputs[0].name, session.outputs[0].name], ["é", "鳥 🐦"])
    expect([session.inputs[0].shape, session.inputs[0].freeAxes], [[-1, 2], [0]])
    fails(.shape, "needs a shape of 2") { try session.run(Tensor(x)) }
    let y = try session.run(Tensor(x, shape: [3, 2]))["鳥 🐦"]!
    expect(try session.run(Tensor([Float](), shape: [0, 2]))["鳥 🐦"]!.elements(), [Float]())
    expect(y.shape, [3, 2])
    expect(try y.elements(), x.map(-))
    fails(.argument, "needs 32 bytes") { try session.run(Tensor(x, shape: [4, 2])) }
    fails(.shape, "needs a shape of 2") { try session.run(Tensor(x, shape: [6])) }
    fails(.shape, "'é'") { try session.run(Tensor(x, shape: [2, 3])) }
    fails(.argument, "of float32") { try session.run(Tensor([Int32](repeating: 0, count: 6), shape: [3, 2])) }
    fails(.argument, "but got 0") { try session.run() }
    fails(.argument, "takes no frames") { try session.run(Frame(width: 2, height: 2, planes: [])) }
    fails(.argument, "not int32") { try y.elements(as: Int32.self) }
    DispatchQueue.concurrentPerform(iterations: 200) { rows in
        let own = [Float](repeating: Float(rows), count: 2 * rows)
        expect(try! session.run(Tensor(own, shape: [rows, 2]))["鳥 🐦"]!.elements(), own.map(-))
    }
}

func frames() throws {
    let session = try open("i420.wb"), stride = 96
    let wanted = try read("i420.expected").withUnsafeBytes { Array($0.bindMemory(to: Float.self)) }
    try read("frame.bin").withUnsafeBytes { (bytes: UnsafeRawBufferPointer) in
        let planes = [(0, 1), (50 * stride, 2), (50 * stride + 1, 2)].map { start, step in
            Frame.Plane(UnsafeRawBufferPointer(rebasing: bytes[start...]), rowStride: stride, pixelStride: step)
        }
        fails(.argument, "plane 0") { try session.run(Frame(width: 70, height: 100, planes: planes)) }
        let backwards = [Frame.Plane(bytes, rowStride: -1)]
        fails(.argument, "stride") { try session.run(Frame(width: 70, height: 50, planes: backwards)) }
        let got: [Float] = try session.run(Frame(width: 70, height: 50, planes: planes))["y0"]!.elements()
        expect(zip(got, wanted).filter { abs($0 - $1) < 1e-6 }.count, wanted.count)
    }
}

func state() throws {
    let session = try open("cache.wb")
    func step() throws -> Int { try session.run(Tensor([Float(0), 0]))["y0"]!.shape![1] }
    expect([try step(), try step(), session.cacheLength], [1, 2, 2])
    try session.truncateCache(to: 1)
    expect(try step(), 2)
    session.reset()
    session.setSeed(1)
    expect(try step(), 1)
    fails(.argument, "5") { try session.truncateCache(to: 5) }
}

try loading()
try freeSizes()
try frames()
try state()
print("The Swift package gives Python's results.")
