"""The dialect-independent representation of requests and answers, and its verification rules. Performs no I/O."""
