import CWeebill
import Foundation

/// The types of wb_type in weebill.h.
public enum ElementType: Int, Sendable {
    case float32, float16, float64, int8, uint8, int16, uint16, int32, uint32, int64, bool
}

/// A Swift type that a tensor can hold.
public protocol Scalar { static var elementType: ElementType { get } }

extension Float: Scalar { public static var elementType: ElementType { .float32 } }
extension Double: Scalar { public static var elementType: ElementType { .float64 } }
extension Int8: Scalar { public static var elementType: ElementType { .int8 } }
extension UInt8: Scalar { public static var elementType: ElementType { .uint8 } }
extension Int16: Scalar { public static var elementType: ElementType { .int16 } }
extension UInt16: Scalar { public static var elementType: ElementType { .uint16 } }
extension Int32: Scalar { public static var elementType: ElementType { .int32 } }
extension UInt32: Scalar { public static var elementType: ElementType { .uint32 } }
extension Int64: Scalar { public static var elementType: ElementType { .int64 } }
extension Bool: Scalar { public static var elementType: ElementType { .bool } }

/// An input or an output of a model, with the sizes that it had when it was asked for.
public struct TensorPort: Sendable {
    public let name: String
    public let type: ElementType
    /// A free size that is not known yet is -1.
    public let shape: [Int]
    /// The axes whose sizes can change.
    public let freeAxes: [Int]
    /// If it is not 0, an element stands for `scale * (element - zeroPoint)`.
    public let scale: Float
    public let zeroPoint: Int

    init(_ info: wb_tensor_info) {
        name = String(cString: info.name)
        type = ElementType(rawValue: Int(info.type.rawValue))!
        shape = withUnsafeBytes(of: info.shape) { $0.bindMemory(to: Int64.self).prefix(Int(info.rank)).map { Int($0) } }
        freeAxes = (0..<Int(info.rank)).filter { info.free_axes >> $0 & 1 == 1 }
        scale = info.scale
        zeroPoint = Int(info.zero_point)
    }
}

/// Its own copy of some elements, in row-major order.
public struct Tensor: Input, Sendable {
    public let type: ElementType
    /// An input without one keeps the sizes that it has.
    public let shape: [Int]?
    let memory: AlignedMemory

    public init<Element: Scalar>(_ elements: [Element], shape: [Int]? = nil) {
        self = elements.withUnsafeBytes { Tensor(bytes: $0, type: Element.elementType, shape: shape) }
    }

    public init(bytes: UnsafeRawBufferPointer, type: ElementType, shape: [Int]? = nil) {
        self.type = type
        self.shape = shape
        memory = AlignedMemory(copying: bytes)
    }

    public func elements<Element: Scalar>(as _: Element.Type = Element.self) throws -> [Element] {
        guard Element.elementType == type else {
            throw WeebillError(status: .argument, message: "the tensor is \(type), not \(Element.elementType)")
        }
        return withUnsafeBytes { Array($0.bindMemory(to: Element.self)) }
    }

    public func withUnsafeBytes<Result>(_ body: (UnsafeRawBufferPointer) throws -> Result) rethrows -> Result {
        try withExtendedLifetime(memory) { try body(UnsafeRawBufferPointer(start: memory.start, count: memory.count)) }
    }
}

/// Bytes that never change or move, so that the runtime can read them in place.
final class AlignedMemory: @unchecked Sendable {
    let start: UnsafeMutableRawPointer
    let count: Int

    init(copying bytes: UnsafeRawBufferPointer) {
        count = bytes.count
        start = .allocate(byteCount: max(count, 1), alignment: 64)
        UnsafeMutableRawBufferPointer(start: start, count: count).copyMemory(from: bytes)
    }

    deinit { start.deallocate() }
}
