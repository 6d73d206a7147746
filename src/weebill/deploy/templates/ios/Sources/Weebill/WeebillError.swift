import CWeebill
import Foundation

/// A failure, with the runtime's message.
public struct WeebillError: LocalizedError, CustomStringConvertible {
    /// The failures of wb_status in weebill.h.
    public enum Status: Int, Sendable {
        case file = 1, format, version, argument, shape, memory, data, stopped, device
    }

    public let status: Status
    public let message: String

    public var description: String { message }
    public var errorDescription: String? { message }
}

/// Call it on the thread that got the status, which has the message.
func check(_ status: wb_status) throws {
    if let failure = WeebillError.Status(rawValue: Int(status.rawValue)) {
        throw WeebillError(status: failure, message: String(cString: wb_error_message()))
    }
}

/// The elements from index 0 to the first nil.
func list<Element>(_ at: (Int32) -> Element?) -> [Element] {
    var elements: [Element] = []
    while let element = at(Int32(elements.count)) { elements.append(element) }
    return elements
}
