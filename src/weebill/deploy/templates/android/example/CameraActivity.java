// Counts what a detector sees in the camera. Copy it to your app, list it in the manifest with the CAMERA permission,
// and depend on this module, androidx.activity:activity, and androidx.camera's camera-camera2 and camera-lifecycle.
//
//   weebill build yolov8n.onnx --target android --preprocess yolo,frame=i420,range=full --postprocess yolo -o weebill
package org.weebill.example;

import android.Manifest;
import android.os.Bundle;
import android.widget.TextView;
import androidx.activity.ComponentActivity;
import androidx.activity.result.contract.ActivityResultContracts;
import androidx.camera.core.CameraSelector;
import androidx.camera.core.ImageAnalysis;
import androidx.camera.core.ImageProxy;
import androidx.camera.lifecycle.ProcessCameraProvider;
import androidx.core.content.ContextCompat;
import com.google.common.util.concurrent.ListenableFuture;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.weebill.Frame;
import org.weebill.Model;
import org.weebill.Output;
import org.weebill.Session;

public class CameraActivity extends ComponentActivity {
  private final ExecutorService worker = Executors.newSingleThreadExecutor();
  private final ImageAnalysis analysis = new ImageAnalysis.Builder().setOutputImageRotationEnabled(true).build();
  private Session session;
  private TextView text;

  @Override
  protected void onCreate(Bundle saved) {
    super.onCreate(saved);
    text = new TextView(this);
    setContentView(text);
    try (InputStream file = getAssets().open("model.wb"); Model model = Model.load(file)) {
      session = new Session(model);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    analysis.setAnalyzer(worker, this::detect);
    registerForActivityResult(new ActivityResultContracts.RequestPermission(), this::startCamera)
        .launch(Manifest.permission.CAMERA);
  }

  private void startCamera(boolean isAllowed) {
    if (!isAllowed) {
      text.setText("The camera is not allowed.");
      return;
    }
    ListenableFuture<ProcessCameraProvider> cameras = ProcessCameraProvider.getInstance(this);
    cameras.addListener(() -> {
      try {
        cameras.get().bindToLifecycle(this, CameraSelector.DEFAULT_BACK_CAMERA, analysis);
      } catch (ExecutionException | InterruptedException error) {
        text.setText(error.toString());
      }
    }, ContextCompat.getMainExecutor(this));
  }

  private void detect(ImageProxy image) {
    try {
      Frame.Plane[] planes = new Frame.Plane[3];
      for (int i = 0; i < planes.length; i++) {
        ImageProxy.PlaneProxy plane = image.getPlanes()[i];
        planes[i] = new Frame.Plane(plane.getBuffer(), plane.getRowStride(), plane.getPixelStride());
      }
      // Each row is x1, y1, x2, y2, the score and the class.
      Output boxes = session.run(new Frame(image.getWidth(), image.getHeight(), planes)).get("detections");
      runOnUiThread(() -> text.setText(boxes.shape()[0] + " objects"));
    } finally {
      image.close();
    }
  }

  @Override
  protected void onDestroy() {
    analysis.clearAnalyzer();
    worker.execute(session::close); // after the frame that is being analysed
    worker.shutdown();
    super.onDestroy();
  }
}
