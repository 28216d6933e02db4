// What /proc/PID/environ shows: the strings that the process was started with, whatever has become of environ.
#pragma once

// Makes it end before an entry, if that is its last and the kernel allows it.
void cut_proc_environ(const char *entry);
