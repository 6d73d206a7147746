"""The elementwise functions."""

import enum

# An instruction is four words: the opcode; the slots of the result, a, b and c, a byte each; two constants.
Opcode = enum.IntEnum(
    "Opcode",
    "FILL COPY AFFINE CLAMP LEAKY WRAP ADD SUB MUL DIV MIN MAX PRELU EQUAL LESS LESS_EQUAL WHERE NEG ABS SIGN "
    "SQRT FLOOR CEIL ROUND ROUND_AWAY EXP SIGMOID TANH ERF SILU GELU HARD_SWISH LOG SOFTPLUS SIN COS TAN ASIN ACOS "
    "ATAN SINH COSH ASINH ACOSH ATANH POW MOD FMOD ATAN2 AND OR XOR SHIFT_LEFT SHIFT_RIGHT MULTIPLY_Q31",
    start=0,
)
