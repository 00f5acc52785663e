//! Throwaway Redis servers and a fault proxy.
