// Counts what a detector sees in the camera. Copy it to your app, and give Info.plist an NSCameraUsageDescription.
//
//   weebill build yolov8n.onnx --target ios -o Weebill \
//     --preprocess yolo,frame=nv12,range=full,matrix=bt709 --postprocess yolo
import AVFoundation
import Weebill

final class CameraDetector: NSObject, AVCaptureVideoDataOutputSampleBufferDelegate, @unchecked Sendable {
    private let camera = AVCaptureSession()
    private let queue = DispatchQueue(label: "detector")
    private let session: Session
    private let show: @Sendable (String) -> Void

    /// `show` is called on the detector's own queue.
    init(model url: URL, show: @escaping @Sendable (String) -> Void) throws {
        session = try Session(Model(contentsOf: url))
        self.show = show
        super.init()
        guard let device = AVCaptureDevice.default(for: .video), let format = session.pixelFormat else {
            throw CocoaError(.featureUnsupported)
        }
        let frames = AVCaptureVideoDataOutput()
        frames.videoSettings = [kCVPixelBufferPixelFormatTypeKey as String: format]
        frames.setSampleBufferDelegate(self, queue: queue)
        camera.sessionPreset = .hd1280x720
        camera.addInput(try AVCaptureDeviceInput(device: device))
        camera.addOutput(frames)
        frames.connection(with: .video)?.videoOrientation = .portrait
    }

    func start() { queue.async { self.camera.startRunning() } }

    func stop() { queue.async { self.camera.stopRunning() } }

    func captureOutput(_ output: AVCaptureOutput, didOutput sample: CMSampleBuffer, from _: AVCaptureConnection) {
        guard let pixels = CMSampleBufferGetImageBuffer(sample) else { return }
        do {
            // Each row is x1, y1, x2, y2, the score and the class.
            let rows = try session.run(pixels: pixels)["detections"]?.elements(as: Float.self) ?? []
            show("\(rows.count / 6) objects")
        } catch {
            show("\(error)")
        }
    }
}
