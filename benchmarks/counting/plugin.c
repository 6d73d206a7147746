/* A QEMU plugin. Between the guest's two calls of getppid, it counts the instructions run in each block of code.
 * It then prints a line for each block: the address and the count. QEMU ships no header for these functions. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *code, void (*)(unsigned, void *), int flags, void *user);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void (*)(uint64_t, unsigned, int64_t));
size_t qemu_plugin_tb_n_insns(void *code);
uint64_t qemu_plugin_tb_vaddr(void *code);

int qemu_plugin_version = PLUGIN_VERSION;

enum { AARCH64_GETPPID = 173 };

typedef struct block {
  uint64_t address, instructions, runs;
  struct block *next;
} block;

static block *blocks;

static void on_run(unsigned cpu, void *user) {
  (void)cpu;
  ((block *)user)->runs++;
}

static void on_translation(uint64_t id, void *code) {
  (void)id;
  block *added = malloc(sizeof *added);
  if (!added) abort();
  *added = (block){qemu_plugin_tb_vaddr(code), qemu_plugin_tb_n_insns(code), 0, blocks};
  blocks = added;
  qemu_plugin_register_vcpu_tb_exec_cb(code, on_run, 0, added);
}

static void on_system_call(uint64_t id, unsigned cpu, int64_t number) {
  static int marks;
  (void)id, (void)cpu;
  if (number != AARCH64_GETPPID) return;
  for (block *b = blocks; b; b->runs = 0, b = b->next) {
    if (marks && b->runs) printf("%" PRIu64 " %" PRIu64 "\n", b->address, b->runs * b->instructions);
  }
  fflush(stdout);
  marks++;
}

int qemu_plugin_install(uint64_t id, void *info, int argc, char **argv) {
  (void)info, (void)argc, (void)argv;
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
  qemu_plugin_register_vcpu_syscall_cb(id, on_system_call);
  return 0;
}
