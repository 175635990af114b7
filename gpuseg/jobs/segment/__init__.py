"""`gpuseg segment`: the job, the pipeline that each device has, and the engines that share the work."""
