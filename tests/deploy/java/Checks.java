import java.io.ByteArrayInputStream;
import java.lang.reflect.Array;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.Base64;
import java.util.Collections;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import org.weebill.*;

/** Uses the Java API on the files of test_phones.py, and prints a line for each result, which that judges. */
public class Checks {
  interface Action {
    void run() throws Exception;
  }

  static void print(String name, byte[] bytes) {
    System.out.println(name + " " + Base64.getEncoder().encodeToString(bytes));
  }

  static void text(String name, Object value) {
    print(name, String.valueOf(value).getBytes(StandardCharsets.UTF_8));
  }

  static void output(String name, Output output) {
    byte[] bytes = new byte[output.buffer().remaining()];
    output.buffer().get(bytes);
    print(name, bytes);
  }

  static String failureOf(Action action) {
    try {
      action.run();
      return "nothing";
    } catch (WeebillException error) {
      return error.status + ": " + error.getMessage();
    } catch (Exception error) {
      return error.toString();
    }
  }

  static void fails(String name, Action action) {
    text(name, failureOf(action));
  }

  static byte[] read(String name) throws Exception {
    return Files.readAllBytes(Paths.get(name));
  }

  /** The bytes start at `position`, and something follows them. */
  static ByteBuffer placed(byte[] bytes, int position, boolean isDirect) {
    int capacity = position + bytes.length + 3;
    ByteBuffer buffer = isDirect ? ByteBuffer.allocateDirect(capacity) : ByteBuffer.allocate(capacity);
    buffer.position(position);
    buffer.put(bytes).flip().position(position);
    return buffer.order(ByteOrder.nativeOrder());
  }

  static Session open(String path) {
    try (Model model = Model.load(path)) {
      return new Session(model, 2);
    }
  }

  static Output only(Map<String, Output> outputs) {
    return outputs.values().iterator().next();
  }

  static void loading() throws Exception {
    byte[] file = read("conv.wb"), x = read("conv.bin");
    Model[] models = {
      Model.load("\u9ce5 \ud83d\udc26.wb"),
      Model.load(file),
      Model.load(placed(file, 3, true)),
      Model.load(placed(file, 5, false)),
      Model.load(placed(file, 1, false).asReadOnlyBuffer()),
      Model.load(new ByteArrayInputStream(file)),
    };
    byte[] damaged = file.clone();
    Arrays.fill(file, (byte) 0);
    for (int i = 0; i < models.length; i++) {
      try (Model model = models[i]; Session session = new Session(model, i, model.networks().get(0))) {
        output("loaded" + i, only(session.run(Input.of(x))));
      }
    }
    damaged[damaged.length / 2] ^= 1;
    fails("missing", () -> Model.load("no \ud83d\udc26.wb"));
    fails("nul", () -> Model.load("conv.wb\0.txt"));
    fails("empty", () -> Model.load(ByteBuffer.allocateDirect(0)));
    fails("damaged", () -> Model.load(damaged));
    try (Model model = Model.load("conv.wb")) {
      fails("network", () -> new Session(model, 1, "\u00e9"));
      fails("threads", () -> new Session(model, -1));
    }
    fails("closed model", () -> new Session(models[0]));
  }

  static void freeSizes() throws Exception {
    try (Session session = open("free.wb")) {
      text("ports", session.inputs() + " " + session.outputs() + " " + session.inputs().get(0).isFree(0));
      float[] x = {1, 2, 3, 4, 5, 6};
      fails("no shape", () -> session.run(Input.of(x)));
      Output first = only(session.run(Input.of(x, 3, 2)));
      byte[] bytes = new byte[16];
      ByteBuffer.wrap(bytes).order(ByteOrder.nativeOrder()).asFloatBuffer().put(x, 2, 4);
      ByteBuffer direct = placed(bytes, 8, true), into = ByteBuffer.allocateDirect(20).order(ByteOrder.nativeOrder());
      Map<String, ByteBuffer> offer = Collections.singletonMap(first.port.name, into);
      Output second = only(session.run(offer, Input.of(direct, 2, 2)));
      text("direct", Arrays.toString(second.floats()) + into.getFloat(12) + direct.position() + into.position());
      text("heap", Arrays.toString(only(session.run(Input.of(placed(bytes, 1, false)))).floats()));
      text("outgrown", Arrays.toString(only(session.run(offer, Input.of(x, 3, 2))).floats()));
      text("no rows", Arrays.toString(only(session.run(Input.of(new float[0], 0, 2))).shape()));
      fails("short", () -> session.run(Input.of(x, 4, 2)));
      fails("rank", () -> session.run(Input.of(x, 6)));
      fails("fixed axis", () -> session.run(Input.of(x, 2, 3)));
      fails("negative", () -> session.run(Input.of(x, -3, 2)));
      fails("type", () -> session.run(Input.of(new int[6], 3, 2)));
      fails("count", () -> session.run());
      fails("null", () -> session.run((Input) null));
      fails("order", () -> session.run(Input.of(placed(bytes, 0, true).order(ByteOrder.BIG_ENDIAN), 2, 2)));
      fails("alignment", () -> session.run(Input.of(placed(bytes, 1, true), 2, 2)));
      fails("no frames", () -> session.run(new Frame(2, 2, new Frame.Plane(direct, 0))));
      fails("no output", () -> session.run(Collections.singletonMap("z", into), Input.of(x, 3, 2)));
      Map<String, ByteBuffer> bigEndian = Collections.singletonMap(first.port.name, ByteBuffer.allocate(24));
      fails("output order", () -> session.run(bigEndian, Input.of(x, 3, 2)));
      fails("output type", first::ints);
      session.close();
      text("kept", Arrays.toString(first.floats()) + Arrays.toString(first.shape()));
    }
  }

  static void types() {
    try (Session session = open("types.wb")) {
      Output[] y = session.run(Input.of(new double[] {1.5}), Input.of(new byte[] {2}), Input.of(new short[] {3}),
          Input.of(new int[] {4}), Input.of(new long[] {1L << 40})).values().toArray(new Output[0]);
      Object[] arrays = {y[0].doubles(), y[1].bytes(), y[2].shorts(), y[3].ints(), y[4].longs()};
      text("types", Arrays.toString(Arrays.stream(arrays).map(array -> Array.get(array, 0)).toArray()));
    }
    try (Session session = open("conv.wb")) {
      text("quantization", session.inputs().get(0).scale + " " + session.inputs().get(0).zeroPoint);
    }
  }

  static void frames() throws Exception {
    int width = 70, height = 50, stride = 96;
    byte[] bytes = read("frame.bin"), chroma = Arrays.copyOfRange(bytes, stride * height, bytes.length);
    Frame.Plane y = new Frame.Plane(placed(Arrays.copyOf(bytes, stride * height), 7, true), stride, 1);
    Frame.Plane u = new Frame.Plane(placed(chroma, 0, true), stride, 2);
    Frame.Plane v = new Frame.Plane(placed(Arrays.copyOfRange(chroma, 1, chroma.length), 0, false), stride, 2);
    try (Session session = open("i420.wb")) {
      text("format", session.metadata().get("frame_format"));
      fails("tall frame", () -> session.run(new Frame(width, 2 * height, y, u, v)));
      fails("many planes", () -> session.run(new Frame(width, height, y, u, v, v)));
      fails("no width", () -> session.run(new Frame(-2, height, y, u, v)));
      fails("stride", () -> new Frame.Plane(ByteBuffer.allocate(1), -1));
      output("i420", only(session.run(new Frame(width, height, y, u, v))));
    }
    try (Session session = open("rgbx.wb")) {
      output("rgbx", only(session.run(new Frame(20, 75, new Frame.Plane(placed(bytes, 0, true), stride, 4)))));
    }
  }

  static void state() {
    try (Session session = open("cache.wb")) {
      Callable<String> step = () -> only(session.run(Input.of(new float[2]))).shape()[1] + "" + session.cacheLength();
      StringBuilder lengths = new StringBuilder();
      fails("cache", () -> {
        lengths.append(step.call()).append(step.call());
        session.truncateCache(1);
        lengths.append(step.call());
        session.reset();
        session.setSeed(1);
        lengths.append(step.call());
        session.truncateCache(5);
      });
      text("lengths", lengths);
    }
  }

  static void closing() throws Exception {
    Session endless = open("endless.wb");
    CountDownLatch started = new CountDownLatch(1);
    CompletableFuture<String> run = CompletableFuture.supplyAsync(() -> failureOf(() -> {
      started.countDown();
      endless.run(Input.of(new float[1 << 16]));
    }));
    started.await();
    while (Thread.getAllStackTraces().values().stream().noneMatch(Checks::isInRun) && !run.isDone()) Thread.yield();
    endless.close();
    endless.close();
    text("stopped", run.get());
    fails("closed run", () -> endless.run(Input.of(new float[1 << 16])));
    fails("closed reset", endless::reset);
    fails("closed ports", endless::outputs);
  }

  static boolean isInRun(StackTraceElement[] stack) {
    return stack.length > 0 && stack[0].getClassName().endsWith("Native") && stack[0].getMethodName().equals("run");
  }

  public static void main(String[] arguments) throws Exception {
    loading();
    freeSizes();
    types();
    frames();
    state();
    closing();
  }
}
