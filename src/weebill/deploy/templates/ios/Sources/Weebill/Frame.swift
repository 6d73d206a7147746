import CWeebill

/// A camera's frame, for the input of a model that has its own preprocessing. A run reads its memory in place.
public struct Frame: Input {
    /// A stride counts bytes, and 0 means that there is no padding. Only the U and V of i420 may have a pixel stride.
    public struct Plane {
        let plane: wb_frame_plane

        public init(_ bytes: UnsafeRawBufferPointer, rowStride: Int = 0, pixelStride: Int = 0) {
            plane = wb_frame_plane(
                data: bytes.baseAddress, bytes: bytes.count, row_stride: rowStride, pixel_stride: pixelStride)
        }
    }

    public let width: Int
    public let height: Int
    public let planes: [Plane]

    public init(width: Int, height: Int, planes: [Plane]) {
        self.width = width
        self.height = height
        self.planes = planes
    }

    func set(in session: OpaquePointer?) throws {
        let (width, height) = (Int32(clamping: self.width), Int32(clamping: self.height))
        try check(wb_set_frame(session, width, height, planes.map(\.plane), Int32(clamping: planes.count)))
    }
}
