from flowwarp.kernels import backend
