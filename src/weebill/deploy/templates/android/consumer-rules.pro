# weebill_jni.c knows this class and its methods by name.
-keep class org.weebill.Native { *; }
-keep class org.weebill.WeebillException
