<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<!-- Written in the form of `nvidia-smi -q -x`, not recorded. The last GPU has no memory of its own. -->
<nvidia_smi_log>
	<attached_gpus>3</attached_gpus>
	<gpu id="00000000:01:00.0">
		<fb_memory_usage><total>80000 MiB</total><reserved>500 MiB</reserved><used>1000 MiB</used></fb_memory_usage>
		<bar1_memory_usage><total>131072 MiB</total><used>4 MiB</used></bar1_memory_usage>
		<cc_protected_memory_usage><total>7 MiB</total><used>7 MiB</used></cc_protected_memory_usage>
		<processes>
			<process_info><pid>100</pid><type>C</type><used_memory>600 MiB</used_memory></process_info>
			<process_info><pid>200</pid><type>C</type><used_memory>300 MiB</used_memory></process_info>
		</processes>
	</gpu>
	<gpu id="00000000:02:00.0">
		<fb_memory_usage><total>40000 MiB</total><reserved>N/A</reserved><used>39000 MiB</used></fb_memory_usage>
		<bar1_memory_usage><total>256 MiB</total><used>2 MiB</used></bar1_memory_usage>
		<processes>
			<process_info><pid>200</pid><type>C</type><used_memory>38000 MiB</used_memory></process_info>
		</processes>
	</gpu>
	<gpu id="00000000:03:00.0">
		<fb_memory_usage><total>N/A</total><reserved>N/A</reserved><used>N/A</used></fb_memory_usage>
		<bar1_memory_usage><total>N/A</total><used>N/A</used></bar1_memory_usage>
		<processes>
		</processes>
	</gpu>
</nvidia_smi_log>
