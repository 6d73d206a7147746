package org.weebill;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;

/** Runs a model, and holds its memory, its state and its threads until it is closed. Calls from threads take turns. */
public final class Session implements AutoCloseable {
  private final Model model;
  private final long handle;
  private final List<String> inputNames, outputNames;
  private final List<Port> firstOutputs; // for their types
  private final Map<String, String> metadata = new LinkedHashMap<>();
  private final Staging staging = new Staging();
  private final Object lock = new Object();
  private final AtomicBoolean isClosed = new AtomicBoolean();

  public Session(Model model) {
    this(model, 0, null);
  }

  public Session(Model model, int threads) {
    this(model, threads, null);
  }

  /** With 0 threads there is one for each big core. With a null network it runs the file's first. */
  public Session(Model model, int threads, String network) {
    this.model = model;
    long created = 0, retained = model.retain();
    try {
      created = Native.createSession(retained, threads, network == null ? null : Native.bytes(network));
    } finally {
      if (created == 0) model.release();
    }
    long session = handle = created;
    inputNames = Native.texts(index -> Native.portName(session, false, index));
    outputNames = Native.texts(index -> Native.portName(session, true, index));
    firstOutputs = outputs();
    List<String> keys = Native.texts(index -> Native.metadata(session, false, index));
    List<String> values = Native.texts(index -> Native.metadata(session, true, index));
    for (int i = 0; i < keys.size(); i++) metadata.put(keys.get(i), values.get(i));
  }

  public List<Port> inputs() {
    return ports(false, inputNames);
  }

  public List<Port> outputs() {
    return ports(true, outputNames);
  }

  public Map<String, String> metadata() {
    return Collections.unmodifiableMap(metadata);
  }

  /** Takes the inputs in the model's order, and gives the outputs by name, in the model's order. */
  public Map<String, Output> run(Input... inputs) {
    return run(Collections.<String, ByteBuffer>emptyMap(), inputs);
  }

  /**
   * Like {@link #run(Input...)}, with buffers in the native order to reuse, by the outputs' names. An output lies at
   * the start of its buffer, whose position and limit stay as they are. One that has no buffer, or too small a one,
   * gets a new one.
   */
  public Map<String, Output> run(Map<String, ByteBuffer> into, Input... inputs) {
    for (Map.Entry<String, ByteBuffer> entry : into.entrySet()) {
      String name = entry.getKey();
      int index = outputNames.indexOf(name);
      if (index < 0) throw WeebillException.argument("the model has no output named '" + name + "'");
      if (entry.getValue().isReadOnly()) throw WeebillException.argument("the buffer for '" + name + "' is read-only");
      firstOutputs.get(index).checkOrder(entry.getValue());
    }
    synchronized (lock) {
      try {
        set(inputs.clone());
        Native.run(handle);
        Map<String, Output> results = new LinkedHashMap<>();
        for (int i = 0; i < outputNames.size(); i++) {
          Port port = new Port(outputNames.get(i), Native.portFacts(handle, true, i));
          results.put(port.name, new Output(port, copy(Native.output(handle, i), into.get(port.name))));
        }
        return results;
      } finally {
        staging.finishRun();
      }
    }
  }

  /** Puts the state that outlives a run back to its first contents, and empties a cache. */
  public void reset() {
    synchronized (lock) {
      Native.reset(open());
    }
  }

  /** Starts the model's random numbers again. */
  public void setSeed(long seed) {
    synchronized (lock) {
      Native.setSeed(open(), seed);
    }
  }

  /** How many positions the cache holds, or -1 if no state of the model grows. */
  public long cacheLength() {
    synchronized (lock) {
      return Native.cacheLength(open());
    }
  }

  /** Forgets the positions from {@code length} on. */
  public void truncateCache(long length) {
    synchronized (lock) {
      Native.truncateCache(open(), length);
    }
  }

  /** It waits for a run on another thread, and stops a long one, which then throws. Later calls do nothing. */
  @Override
  public void close() {
    if (isClosed.getAndSet(true)) return;
    Native.stop(handle);
    synchronized (lock) {
      Native.freeSession(handle);
      staging.clear();
    }
    model.release();
  }

  /** The handle, which is then alive for as long as the lock is held. */
  private long open() {
    if (isClosed.get()) throw new IllegalStateException("the session is closed");
    return handle;
  }

  private List<Port> ports(boolean isOutput, List<String> names) {
    synchronized (lock) {
      long session = open();
      List<Port> ports = new ArrayList<>();
      for (String name : names) ports.add(new Port(name, Native.portFacts(session, isOutput, ports.size())));
      return ports;
    }
  }

  /** Every input is set at each run, so the runtime never reads the memory of an earlier one. */
  private void set(Input[] inputs) {
    List<Port> ports = inputs();
    if (inputs.length != ports.size()) {
      throw WeebillException.argument("the model takes the inputs " + inputNames + ", but got " + inputs.length);
    }
    long[][] shapes = new long[inputs.length][];
    boolean isResized = false;
    for (int i = 0; i < inputs.length; i++) {
      check(inputs[i], ports.get(i));
      shapes[i] = inputs[i].shape;
      isResized |= shapes[i] != null && !Arrays.equals(shapes[i], ports.get(i).shape);
    }
    if (isResized) Native.resize(handle, shapes);
    for (int i = 0; i < inputs.length; i++) { // first, because it may resize the session
      if (inputs[i] instanceof Frame) ((Frame) inputs[i]).set(handle, ports.get(i), staging);
    }
    for (int i = 0; i < inputs.length; i++) {
      if (!(inputs[i] instanceof Frame)) Native.setInput(handle, i, inputs[i].direct(ports.get(i), staging));
    }
  }

  private void check(Input input, Port port) {
    if (input instanceof Frame) {
      String framed = metadata.get("preprocess");
      if (framed != null && !framed.equals(port.name)) {
        throw WeebillException.argument("the frame belongs to input '" + framed + "', not '" + port.name + "'");
      }
      return;
    }
    boolean isSized = Arrays.stream(port.shape).allMatch(size -> size >= 0);
    if (input.shape == null ? !isSized : input.shape.length != port.shape.length) {
      String wanted = "a shape of " + port.shape.length + " sizes, in place of " + Arrays.toString(port.shape);
      throw new WeebillException(WeebillException.Status.SHAPE, "input '" + port.name + "' needs " + wanted);
    }
  }

  private static ByteBuffer copy(ByteBuffer from, ByteBuffer offered) {
    int bytes = from == null ? 0 : from.capacity();
    ByteBuffer to = offered == null || offered.capacity() < bytes ? ByteBuffer.allocate(bytes) : offered.duplicate();
    ((Buffer) to).clear(); // older Androids lack ByteBuffer's own forms of these
    if (from != null) to.put(from);
    ((Buffer) to).flip();
    return to;
  }
}
