"""The names of PICS's 79 summary fields, in the order of its files, and of the few that we add."""

_AVERAGES = """TotalTime IdlePercentage OverheadPercentage UtilizationPercentage AppPercentage
    EntryMethodDuration EntryMethodDuration_1 EntryMethodDuration_2 NumInvocations NumInvocations_1 NumInvocations_2
    LoadPerObject LoadPerPE NumObjectsPerPE BytesPerMsg BytesPerObject NumMsgsPerObject NumMsgPerPE CacheMissRate
    BytesPerPE ExternalBytePerPE CompressTime CompressSourceBytes CompressDestBytes NumMsgRecv BytesMsgRecv
    MsgTimeCost TuningOverhead"""
_MINIMA = """IdlePercentage OverheadPercentage UtilizationPercentage AppPercentage LoadPerObject LoadPerPE
    BytesPerMsg NumMsgRecv BytesMsgRecv"""

# Each maximum, with the field that holds its owner and the kind of thing that the owner is.
MAXIMA = {
    "MAX_IdlePercentage": ("MAX_IdlePE", "pe"),
    "MAX_OverheadPercentage": ("MAX_OverheadPE", "pe"),
    "MAX_UtilizationPercentage": ("MAX_UtilPE", "pe"),
    "MAX_AppPercentage": ("MAX_AppPE", "pe"),
    "MAX_NumInvocations": ("MAX_NumInvocPE", "pe"),
    "MAX_LoadPerObject": ("MAX_ObjID", "object"),
    "MAX_LoadPerPE": ("MAX_LoadPE", "pe"),
    "MAX_BytesPerMsg": ("MAX_BytesEntryID", "entry"),
    "MAX_BytesPerObject": ("MAX_ByteObjID", "object"),
    "MAX_NumMsgsPerObject": ("MAX_NumMsgObjID", "object"),
    "MAX_BytesPerPE": ("MAX_BytesPE", "pe"),
    "MAX_ExternalBytePerPE": ("MAX_ExternalBytePE", "pe"),
    "MAX_CriticalPathLength": ("MAX_CPPE", "pe"),
    "MAX_NumMsgRecv": ("MAX_NumMsgRecvPE", "pe"),
    "MAX_BytesMsgRecv": ("MAX_BytesMsgRecvPE", "pe"),
    "MAX_EntryMethodDuration": ("MAX_EntryID", "entry"),
    "MAX_EntryMethodDuration_1": ("MAX_EntryID_1", "entry"),
    "MAX_EntryMethodDuration_2": ("MAX_EntryID_2", "entry"),
    "MAX_NumMsgSend": ("MAX_NumMsgSendPE", "pe"),
    "MAX_BytesSend": ("MAX_BytesSendPE", "pe"),
}
MINIMA = tuple(f"MIN_{name}" for name in _MINIMA.split())

FIELDS = (
    *(f"AVG_{name}" for name in _AVERAGES.split()),
    *(name for peak, (owner, _) in MAXIMA.items() for name in (peak, owner)),
    *MINIMA,
    "MinIdlePE",
    "MaxEntryPE",
)
EXTRA_FIELDS = (
    "AVG_OverheadShare",  # overhead / (overhead + work), which idle time doesn't dilute as it does OverheadPercentage
    "AVG_OverheadShare_1",
    "AVG_OverheadShare_2",
    "AVG_NumMsgPerActivePE",  # over the PEs that take any part, so that unused PEs make no receiver look hot
    "AVG_StepTime",
    "AVG_BusiestLinkShare",  # of the time for which the busiest link carries data, from the network's counters
    "AVG_BusiestQueueShare",  # the same for whichever is busiest of the links, the adapters and the copying of messages
    "AVG_BusiestMemoryShare",  # the same for a socket's memory, without what a PE moves beyond the mean
)
NUMBER = {name: number for number, name in enumerate(FIELDS + EXTRA_FIELDS)}

EFFECTS = (
    "PERFGOOD",
    "GRAINSIZE",
    "AGGREGATION",
    "COMPRESSION",
    "REPLICA",
    "LDBFREQUENCY",
    "NODESIZE",
    "MESSAGESIZE",
    "GRAINSIZE_1",
    "GRAINSIZE_2",
    "UNKNOWN",
)
