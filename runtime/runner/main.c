/* The command line, and the order of things. */
#include "runner.h"

static const char usage[] =
    "usage: wb-run MODEL.wb INPUT... [OPTION...]\n"
    "Runs a model on .npy files or binary PPM or PGM images, one for each input, in the model's order.\n"
    "An INPUT of - takes raw frames, int16 sound or raw elements from standard input, and prints lines of JSON.\n"
    "  --size WxH       of the raw frames; for another input, its free sizes\n"
    "  --stride N       bytes from one row of a raw frame to the next\n"
    "  --align N        each row of each plane is padded to a multiple of N bytes\n"
    "  -o DIR           write the outputs as DIR/0.npy, DIR/1.npy, ...\n"
    "  --threads N      default: one for each big core, within the CPU quota\n"
    "  --affinity LIST  the processors to run on, as in 0,4-7, or all\n"
#if WB_VULKAN
    "  --backend NAME   cpu, vulkan, or vulkan:DEVICE with an index or a part of a name\n"
    "  --pipeline-cache FILE  keep the Vulkan driver's compiled shaders there\n"
    "  --devices        list the Vulkan devices\n"
#endif
    "  --sequence       further files are for further runs, which carry the state; the last is timed and saved\n"
    "  --serve          answer the requests of `weebill run --on`, on standard input\n"
    "  --repeat N       timed runs; default 1\n"
    "  --warmup N       runs before those; default 0\n"
    "  --seconds N      go on with timed runs for this long\n"
    "  --seed N         of the model's random numbers; default 0\n"
    "  --layers         time each step\n"
    "  --dump DIR       write what each step computes as DIR/STEP.npy\n"
    "  --network NAME   one of several in the file\n"
    "  --map            map the model instead of copying it; it must not change meanwhile\n"
    "  --json           print the times alone, as JSON\n";

typedef struct {
  char **files;             /* the model, then the inputs, then NULL */
  int file_count, streamed; /* the latter is the index of the file that is -, or 0 */
  stream_options stream;
  const char *output_folder, *dump_folder;
  wb_options session;
  int repeat, warmup, seed;
  double seconds;
  bool layers, json, maps, is_sequence, serves;
} command;

/* Not by strtod, which would add a tenth to the program's size. */
double parse_number(const char *option, const char *text, bool is_whole) {
  double number = 0, divisor = 0;
  const char *next = text;
  for (; (*next >= '0' && *next <= '9') || (*next == '.' && !is_whole && !divisor); next++) {
    divisor = *next == '.' ? 1 : 10 * divisor;
    if (*next != '.') number = 10 * number + (*next - '0');
  }
  if (divisor) number /= divisor;
  if (*next || next == text || !(number <= 1e9)) {
    fail("%s needs a %snumber from 0 to 1000000000, not '%s'", option, is_whole ? "whole " : "", text);
  }
  return number;
}

static void parse_sizes(stream_options *stream, const char *text) {
  char *copy = formatted("%s", text), *next = copy;
  for (stream->size_count = 0; next && stream->size_count < WB_MAX_RANK;) {
    const char *size = next;
    if ((next = strpbrk(next, "xX"))) *next++ = '\0';
    stream->sizes[stream->size_count++] = (int)parse_number("each part of --size", size, true);
  }
  if (next) fail("--size has over %d sizes", WB_MAX_RANK);
  free(copy);
}

static void set_option(command *c, const char *name, const char *value) {
  // clang-format off
  if (!strcmp(name, "-o")) c->output_folder = value;
  else if (!strcmp(name, "--dump")) c->dump_folder = value;
  else if (!strcmp(name, "--network")) c->session.network = value;
  else if (!strcmp(name, "--affinity")) c->session.affinity = value;
  else if (!strcmp(name, "--backend")) c->session.backend = value;
  else if (WB_VULKAN && !strcmp(name, "--pipeline-cache")) c->session.pipeline_cache = value;
  else if (!strcmp(name, "--threads")) c->session.threads = (int)parse_number(name, value, true);
  else if (!strcmp(name, "--repeat")) c->repeat = (int)parse_number(name, value, true);
  else if (!strcmp(name, "--warmup")) c->warmup = (int)parse_number(name, value, true);
  else if (!strcmp(name, "--seed")) c->seed = (int)parse_number(name, value, true);
  else if (!strcmp(name, "--seconds")) c->seconds = parse_number(name, value, false);
  else if (!strcmp(name, "--size")) parse_sizes(&c->stream, value);
  else if (!strcmp(name, "--stride")) c->stream.stride = (int)parse_number(name, value, true);
  else if (!strcmp(name, "--align")) c->stream.align = (int)parse_number(name, value, true);
  else fail("there is no option %s (see --help)", name);
  // clang-format on
  if (!*value) fail("%s needs a value", name);
}

static void print_device(void *user, const wb_device_info *device) {
  (void)user;
  printf("vulkan:%d  %s (%s)\n", device->index, device->name, device->kind);
}

static command parse(int count, char **words) {
  command c = {.files = words, .session = WB_OPTIONS_INIT, .repeat = 1};
  for (int i = 1; i < count; i++) {
    const char *word = words[i], *value = i + 1 < count ? words[i + 1] : "";
    if (!strcmp(word, "-") && c.file_count) {
      if (c.streamed) fail("only one input can be -");
      c.streamed = c.file_count;
      c.files[c.file_count++] = words[i];
    } else if (word[0] != '-') {
      c.files[c.file_count++] = words[i];
    } else if (!strcmp(word, "-h") || !strcmp(word, "--help")) {
      fputs(usage, stdout);
      exit(0);
    } else if (WB_VULKAN && !strcmp(word, "--devices")) {
      check(wb_list_devices(print_device, NULL));
      exit(0);
    } else if (!strcmp(word, "--layers")) {
      c.layers = true;
    } else if (!strcmp(word, "--map")) {
      c.maps = true;
    } else if (!strcmp(word, "--sequence")) {
      c.is_sequence = true;
    } else if (!strcmp(word, "--serve")) {
      c.serves = true;
    } else if (!strcmp(word, "--json")) {
      c.json = true;
    } else {
      set_option(&c, word, value);
      i++;
    }
  }
  c.files[c.file_count] = NULL;
  if (!c.file_count) fail("no model is given\n%s", usage);
  if (!c.repeat && (c.output_folder || c.layers)) fail("-o and --layers need a --repeat of 1 or more");
  const bool times = c.repeat != 1 || c.warmup || c.seconds > 0 || c.layers;
  if (c.streamed && (times || c.output_folder || c.dump_folder || c.is_sequence || c.serves))
    fail("an input of - prints lines of JSON, so it takes no option that times runs, writes files or reads more");
  if (!c.streamed && (c.stream.size_count || c.stream.stride || c.stream.align))
    fail("--size, --stride and --align need an input of -");
  return c;
}

static int count_inputs(const wb_session *session, int files, bool is_sequence) {
  int count = 0;
  while (wb_input(session, count)) count++;
  if (files != count && (!is_sequence || !files || !count || files % count))
    fail("the model needs a file for each input: it has %d, but %d are given", count, files);
  return count;
}

static wb_tensor_info *read_inputs(const wb_session *session, char **paths, int count, int inputs) {
  wb_tensor_info *arrays = reallocate(NULL, (size_t)count, sizeof *arrays);
  for (int i = 0; i < count; i++) {
    const wb_tensor_info *input = wb_input(session, i % inputs);
    arrays[i] = strcmp(paths[i], "-") ? read_array(paths[i], input, frame_format(session, i % inputs)) : *input;
  }
  return arrays;
}

/* A network that takes several ranks has one of its own for each, with the ranks in its name. */
static void choose_by_ranks(const wb_model *model, wb_options options, const wb_tensor_info *arrays, int count,
                            wb_session **session) {
  char *wanted = formatted("%s", options.network ? options.network : wb_model_network(model, 0));
  for (int i = 0; i < count; i++) {
    char *longer = formatted("%s%c%d", wanted, i ? ',' : ':', arrays[i].rank);
    free(wanted);
    wanted = longer;
  }
  for (int i = 0; count && (options.network = wb_model_network(model, i)); i++) {
    if (strcmp(options.network, wanted)) continue;
    wb_session_free(*session);
    check(wb_session_create(model, &options, session));
    if (!wb_input(*session, count - 1) || wb_input(*session, count)) fail("network '%s' has other inputs", wanted);
  }
  free(wanted);
}

static void open_folders(const command *c, wb_session *session, folder *outputs, folder *dumps) {
  int output_count = 0, step_count = 0;
  while (wb_output(session, output_count)) output_count++;
  while (wb_step(session, step_count)) step_count++;
  if (c->output_folder) *outputs = open_folder(c->output_folder, output_count, false, c->files);
  if (!c->dump_folder) return;
  *dumps = open_folder(c->dump_folder, step_count, true, c->files);
  if (c->output_folder && is_same_file(c->output_folder, c->dump_folder)) {
    fail("-o and --dump would both write %s/0.npy: give each its own folder", c->dump_folder);
  }
  wb_set_step_hook(session, save_array, dumps);
}

static void run_files(const command *c, wb_session *session, const wb_tensor_info *inputs, int input_count,
                      double start) {
  set_inputs(session, inputs, input_count);
  timing times = {.ready_ms = milliseconds() - start, .warmup = c->warmup};

  for (int next = input_count; next < c->file_count - 1; next += input_count) {
    check(wb_run(session));
    set_inputs(session, inputs + next, input_count);
  }

  folder outputs = {0}, dumps = {0};
  open_folders(c, session, &outputs, &dumps);
  measure(&times, session, (size_t)c->repeat, c->seconds, c->layers);
  for (int i = 0; outputs.path && wb_output(session, i); i++) save_array(&outputs, i, 0, wb_output(session, i), NULL);
  if (times.runs && !c->json) print_results(session);
  (c->json ? print_timing_as_json : print_timing)(&times, session);
  if (fflush(stdout)) fail("cannot print: %s", strerror(errno));
  close_folder(&dumps);
  close_folder(&outputs);
  free(times.samples);
}

/* The network that takes a clip names the one that takes a stream. */
static void run_on_sound(const wb_model *model, command c, wb_session **session) {
  if (c.stream.stride || c.stream.align) fail("--stride and --align apply to frames, and the model takes sound");
  if ((c.session.network = wb_metadata(*session, "sound_stream"))) {
    wb_session_free(*session);
    check(wb_session_create(model, &c.session, session));
    wb_set_seed(*session, (uint64_t)c.seed);
  }
  if (!wb_metadata(*session, "stream_step")) fail("the model has no stream: give the samples of a run with --size");
  run_sound(*session);
}

int main(int count, char **words) {
  const double start = milliseconds();
  start_program(&count, &words);
  const command c = parse(count, words);
  if (c.session.pipeline_cache) refuse_input(c.session.pipeline_cache, c.files);
  wb_model *model;
  wb_session *session;
  check((c.maps ? wb_model_map : wb_model_load)(c.files[0], &model));
  check(wb_session_create(model, &c.session, &session));
  if (c.serves) {
    serve(session);
    wb_session_free(session);
    wb_model_free(model);
    return 0;
  }

  const double before_reading = milliseconds();
  const int files = c.file_count - 1, input_count = count_inputs(session, files, c.is_sequence);
  wb_tensor_info *inputs = read_inputs(session, c.files + 1, files, input_count);
  const double reading = milliseconds() - before_reading;
  choose_by_ranks(model, c.session, inputs, input_count, &session);
  for (int i = 0; i < files; i++) check_rank(c.files[1 + i], &inputs[i], wb_input(session, i % input_count));
  wb_set_seed(session, (uint64_t)c.seed);
  if (c.streamed && !c.stream.size_count && wb_metadata(session, "sound_input")) {
    run_on_sound(model, c, &session);
  } else if (c.streamed) {
    run_stream(session, inputs, input_count, c.streamed - 1, &c.stream);
  } else {
    run_files(&c, session, inputs, input_count, start + reading);
  }

  for (int i = 0; i < files; i++) free(inputs[i].data);
  free(inputs);
  wb_session_free(session);
  wb_model_free(model);
  return 0;
}
