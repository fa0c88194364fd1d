# Source this before starting SGLang. The first two lines keep it from contacting any other host.
export SGLANG_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo
export DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1
export SGLANG_USE_CPU_ENGINE=1 CUDA_VISIBLE_DEVICES= TORCHDYNAMO_DISABLE=1 OMP_NUM_THREADS=1
