#if canImport(CoreVideo)
import CoreVideo

extension Session {
    /// The format to ask the camera for. It is nil unless the model was compiled with `frame=nv12` or `frame=bgrx`.
    public var pixelFormat: OSType? {
        switch (metadata["frame_format"], metadata["frame_range"]) {
        case ("bgrx", _): return kCVPixelFormatType_32BGRA
        case ("nv12", "full"): return kCVPixelFormatType_420YpCbCr8BiPlanarFullRange
        case ("nv12", _): return kCVPixelFormatType_420YpCbCr8BiPlanarVideoRange
        default: return nil
        }
    }

    /// Reads the frame in place. The model's other inputs follow it.
    public func run(pixels: CVPixelBuffer, _ others: Tensor...) throws -> [String: Tensor] {
        guard CVPixelBufferGetPixelFormatType(pixels) == pixelFormat else {
            throw WeebillError(
                status: .argument,
                message: "the pixels are not in the session's pixelFormat, which needs frame=nv12 or frame=bgrx")
        }
        guard CVPixelBufferLockBaseAddress(pixels, .readOnly) == kCVReturnSuccess else {
            throw WeebillError(status: .argument, message: "the pixels cannot be read")
        }
        defer { CVPixelBufferUnlockBaseAddress(pixels, .readOnly) }
        let height = CVPixelBufferGetHeight(pixels)
        var planes = (0..<CVPixelBufferGetPlaneCount(pixels)).map {
            plane(
                CVPixelBufferGetBaseAddressOfPlane(pixels, $0), CVPixelBufferGetHeightOfPlane(pixels, $0),
                CVPixelBufferGetBytesPerRowOfPlane(pixels, $0))
        }
        if planes.isEmpty {
            planes = [plane(CVPixelBufferGetBaseAddress(pixels), height, CVPixelBufferGetBytesPerRow(pixels))]
        }
        let frame = Frame(width: CVPixelBufferGetWidth(pixels), height: height, planes: planes)
        return try run([frame as Input] + others.map { $0 as Input })
    }
}

private func plane(_ start: UnsafeMutableRawPointer?, _ rows: Int, _ stride: Int) -> Frame.Plane {
    Frame.Plane(UnsafeRawBufferPointer(start: start, count: start == nil ? 0 : rows * stride), rowStride: stride)
}
#endif
