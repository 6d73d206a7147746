/* What the runtime tells a shader. This file is both C and GLSL.
 *
 * Specialization constants give what shapes the code, and the parameters give all else, sizes included. So a model
 * needs few pipelines, and a resize seldom needs a new one. */

#define WB_VK_GROUP 64 /* invocations in a workgroup */
#define WB_VK_MAX_RANK 7
#define WB_VK_MAX_CODE 64 /* instructions in an elementwise program */

/* The bindings: storage buffers, the parameters, and the source and the weights again as texel buffers. */
#define WB_VK_BINDINGS 4
#define WB_VK_PARAMETERS_BINDING 4
#define WB_VK_TEXEL_BINDING 5
#define WB_VK_DESCRIPTORS 7

/* The roles of a dispatch's tensors. The specialization constant of the same number is the tensor's format. */
#define WB_VK_SOURCE 0
#define WB_VK_TARGET 1
#define WB_VK_WEIGHTS 2
#define WB_VK_BIAS 3
#define WB_VK_RESIDUAL 4
#define WB_VK_OPERANDS 5 /* slots 1 to 7 of the elementwise program */
#define WB_VK_ZEROS 12   /* of weights in blocks, whose scales are the residual */
#define WB_VK_ROLES 13

/* Attention's keys are the source, and its values the weights. Its other tensors take these roles. */
#define WB_VK_QUERIES 5
#define WB_VK_MASK 6
#define WB_VK_HIDDEN 7
#define WB_VK_FIRST 8
#define WB_VK_END 9
#define WB_VK_ATTENTION_TEAM 16 /* invocations that share four queries */
#define WB_VK_ZEROES_NAN 1      /* these two flags are its form */
#define WB_VK_CAPS 2

/* A format is 0, or these flags and the number of a binding. */
#define WB_VK_PRESENT 4
#define WB_VK_HALF 8
#define WB_VK_VECTORS 16 /* the last axis is made of whole, aligned vectors of four */
#define WB_VK_TEXELS 32  /* it is read as a texel buffer */

/* The other specialization constants. */
#define WB_VK_FORM 13 /* each shader says what it means */
#define WB_VK_ROWS 14 /* the pixels of one invocation */
#define WB_VK_CODE_LENGTH 15
#define WB_VK_CODE 16 /* for each instruction: the opcode, and the slots of the result, a, b and c */
#define WB_VK_SLOT_BITS 5
#define WB_VK_CONSTANTS (WB_VK_CODE + WB_VK_MAX_CODE)

/* The form of a dense layer whose weights stay small is their encoding, and these flags. */
#define WB_VK_QUANTIZES_INPUT 16
#define WB_VK_ZEROS_ARE_BYTES 32

#ifndef VULKAN /* which only a shader compiler defines */
typedef int32_t ivec4[4];
typedef struct wb_vk_axes wb_vk_axes;
typedef struct wb_vk_parameters wb_vk_parameters;
#endif

/* A tensor's strides in elements, or its sizes. */
struct wb_vk_axes {
  ivec4 inner; /* the last four axes */
  ivec4 outer; /* the three before them, and then where the tensor starts in its binding */
};

struct wb_vk_parameters {
  wb_vk_axes views[WB_VK_ROLES];
  wb_vk_axes sizes; /* of the target; for a window, as [batch, height, width, channels] */
  int invocations;
  float low, high;

  int input_height, input_width, top, left;
  int height, width, stride_y, stride_x, dilation_y, dilation_x;
  int counted_top, counted_bottom, counted_left, counted_right;

  int depth;                 /* what one result is made from: a group's input channels, or a reduced axis */
  int groups, group_outputs; /* of a convolution */
  int panel_stride;          /* from the weights of 16 outputs to those of the next */
  int team;                  /* neighbouring invocations that share an input, or one result */
  int first_tile;            /* of the part of a Winograd convolution that is in the scratch */
  int first_group;           /* of the part of a long dispatch. `invocations` is where the part ends */

  /* If the batches are Winograd's positions: how many a column has, and each axis's `sharing`. */
  int column_positions, sharing_down, sharing_across;

  int keys; /* of attention */
  float scale, softcap;
  int unused, also_unused;

  /* GLSL aligns this to 16 bytes, so the numbers above must come in fours. */
  ivec4 code[WB_VK_MAX_CODE / 2]; /* the bits of each instruction's two constants */
};
