/* Stands in for libvulkan, and passes calls on to the real one. The tests set and read `mock`: it counts calls, makes
 * one fail, or makes the device look like another. */
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

struct {
  char failing[48]; /* the function that fails, with `failure`, once `successes` calls of it have passed */
  int failure, successes;
  int devices;     /* the real one, this many times; all but the first are called discrete */
  int is_discrete; /* with memory that the CPU cannot map, no timestamps, and few limits above Vulkan's least */
  int half_level, binding_bytes, drops_barriers;
  int dispatches, barriers, recordings, submissions, pipelines, cache_bytes, most_groups, largest_binding;
  int most_submitted_groups;
} mock = {.devices = 1, .half_level = 2};

static PFN_vkGetInstanceProcAddr find_real;
static VkInstance instance;
static int described, recorded_groups;

#define REAL(name) ((PFN_vk##name)find_real(instance, "vk" #name))

static int fails(const char *name) { return !strcmp(name, mock.failing) && mock.successes-- == 0; }

#define MAY_FAIL(name, call) return fails(#name) ? (VkResult)mock.failure : REAL(name) call

static VkResult CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *a, VkInstance *made) {
  if (fails("CreateInstance")) return (VkResult)mock.failure;
  return ((PFN_vkCreateInstance)find_real(NULL, "vkCreateInstance"))(info, a, made);
}

#define CREATOR(Type)                                                                                        \
  static VkResult Create##Type(VkDevice d, const Vk##Type##CreateInfo *info, const VkAllocationCallbacks *a, \
                               Vk##Type *made) {                                                             \
    MAY_FAIL(Create##Type, (d, info, a, made));                                                              \
  }
#define PLAIN_CREATORS(X) \
  X(Buffer) X(BufferView) X(PipelineLayout) X(ShaderModule) X(DescriptorPool) X(CommandPool) X(QueryPool) X(Fence)
PLAIN_CREATORS(CREATOR)

static VkResult EnumeratePhysicalDevices(VkInstance i, uint32_t *count, VkPhysicalDevice *devices) {
  const VkResult result = REAL(EnumeratePhysicalDevices)(i, count, devices);
  for (*count = 0; (int)*count < mock.devices; ++*count) devices[*count] = devices[0];
  described = 0;
  return result;
}

static void GetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties *properties) {
  REAL(GetPhysicalDeviceProperties)(device, properties);
  if (mock.binding_bytes) properties->limits.maxStorageBufferRange = (uint32_t)mock.binding_bytes;
  if (!described++ && !mock.is_discrete) return;
  properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  properties->limits.minStorageBufferOffsetAlignment = 256;
  strcpy(properties->deviceName, "Mock GPU");
}

static void GetPhysicalDeviceFeatures2(VkPhysicalDevice device, VkPhysicalDeviceFeatures2 *features) {
  REAL(GetPhysicalDeviceFeatures2)(device, features);
  VkPhysicalDevice16BitStorageFeatures *storage = features->pNext;
  VkPhysicalDeviceShaderFloat16Int8Features *arithmetic = storage->pNext;
  storage->storageBuffer16BitAccess &= mock.half_level >= 1;
  if (arithmetic) arithmetic->shaderFloat16 &= mock.half_level >= 2;
}

static void GetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice d, uint32_t *count, VkQueueFamilyProperties *all) {
  REAL(GetPhysicalDeviceQueueFamilyProperties)(d, count, all);
  if (mock.is_discrete) all[0].timestampValidBits = 0;
}

/* Both of the discrete device's types are the real one's first. */
static void GetPhysicalDeviceMemoryProperties(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties *memory) {
  REAL(GetPhysicalDeviceMemoryProperties)(device, memory);
  if (!mock.is_discrete) return;
  memory->memoryTypeCount = 2;
  memory->memoryTypes[0] =
      (VkMemoryType){VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT, 0};
  memory->memoryTypes[1] = (VkMemoryType){VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0};
}

static void GetBufferMemoryRequirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements *needs) {
  REAL(GetBufferMemoryRequirements)(device, buffer, needs);
  if (mock.is_discrete) needs->memoryTypeBits = 3;
}

static VkResult AllocateMemory(VkDevice d, const VkMemoryAllocateInfo *info, const VkAllocationCallbacks *a,
                               VkDeviceMemory *memory) {
  VkMemoryAllocateInfo real = *info;
  if (mock.is_discrete) real.memoryTypeIndex = 0;
  MAY_FAIL(AllocateMemory, (d, &real, a, memory));
}

static VkResult CreatePipelineCache(VkDevice d, const VkPipelineCacheCreateInfo *info, const VkAllocationCallbacks *a,
                                    VkPipelineCache *cache) {
  mock.cache_bytes = (int)info->initialDataSize;
  MAY_FAIL(CreatePipelineCache, (d, info, a, cache));
}

static VkResult CreateComputePipelines(VkDevice d, VkPipelineCache cache, uint32_t count,
                                       const VkComputePipelineCreateInfo *infos, const VkAllocationCallbacks *a,
                                       VkPipeline *made) {
  mock.pipelines++;
  MAY_FAIL(CreateComputePipelines, (d, cache, count, infos, a, made));
}

static void raise_to(int *most, uint64_t value) { *most = (int)value > *most ? (int)value : *most; }

static void UpdateDescriptorSets(VkDevice device, uint32_t count, const VkWriteDescriptorSet *writes,
                                 uint32_t copy_count, const VkCopyDescriptorSet *copies) {
  for (uint32_t i = 0; i < count; i++) raise_to(&mock.largest_binding, writes[i].pBufferInfo->range);
  REAL(UpdateDescriptorSets)(device, count, writes, copy_count, copies);
}

static VkResult BeginCommandBuffer(VkCommandBuffer commands, const VkCommandBufferBeginInfo *info) {
  mock.recordings++;
  recorded_groups = 0;
  MAY_FAIL(BeginCommandBuffer, (commands, info));
}

static void CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
  mock.dispatches++;
  raise_to(&mock.most_groups, x > y ? x : y);
  recorded_groups += (int)(x * y);
  raise_to(&mock.most_submitted_groups, (uint64_t)recorded_groups);
  REAL(CmdDispatch)(commands, x, y, z);
}

static void CmdPipelineBarrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to,
                               VkDependencyFlags flags, uint32_t count, const VkMemoryBarrier *barriers,
                               uint32_t buffer_count, const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                               const VkImageMemoryBarrier *images) {
  mock.barriers++;
  if (mock.drops_barriers) return;
  REAL(CmdPipelineBarrier)(commands, from, to, flags, count, barriers, buffer_count, buffers, image_count, images);
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos, VkFence fence) {
  mock.submissions++;
  MAY_FAIL(QueueSubmit, (queue, count, infos, fence));
}

/* As on a lost device, nothing is pending when it fails. */
static VkResult WaitForFences(VkDevice device, uint32_t count, const VkFence *fences, VkBool32 all, uint64_t timeout) {
  const VkResult result = REAL(WaitForFences)(device, count, fences, all, timeout);
  return fails("WaitForFences") ? (VkResult)mock.failure : result;
}

/* The real loader's functions serve every instance, so it is asked through one that stays. */
PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance asking, const char *name) {
  if (!find_real) {
    void *symbol = dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr");
    memcpy(&find_real, &symbol, sizeof symbol);
    const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .apiVersion = VK_API_VERSION_1_1};
    const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .pApplicationInfo = &application};
    ((PFN_vkCreateInstance)find_real(NULL, "vkCreateInstance"))(&info, NULL, &instance);
  }
#define OFFER(function) \
  if (!strcmp(name, "vk" #function)) return (PFN_vkVoidFunction)function;
#define OFFER_CREATOR(Type) OFFER(Create##Type)
  /* clang-format off */
  PLAIN_CREATORS(OFFER_CREATOR)
  OFFER(CreateInstance) OFFER(EnumeratePhysicalDevices) OFFER(GetPhysicalDeviceProperties)
  OFFER(GetPhysicalDeviceFeatures2) OFFER(GetPhysicalDeviceQueueFamilyProperties)
  OFFER(GetPhysicalDeviceMemoryProperties) OFFER(GetBufferMemoryRequirements) OFFER(AllocateMemory)
  OFFER(CreatePipelineCache) OFFER(CreateComputePipelines) OFFER(UpdateDescriptorSets) OFFER(BeginCommandBuffer)
  OFFER(CmdDispatch) OFFER(CmdPipelineBarrier) OFFER(QueueSubmit) OFFER(WaitForFences)
  return find_real(asking, name);
  /* clang-format on */
}
