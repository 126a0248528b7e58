//! Generates the messages and the service of `croupier.v1`.

fn main() -> std::io::Result<()> {
    let options = croupier_codegen::Options {
        server: true,
        bytes: true,
        descriptor_file: Some("descriptors.bin"),
        public: &[
            "DatasetInfo",
            "FailedRecord",
            "Failure",
            "GetStatusResponse",
            "IndexingStatus",
            "JobStatus",
            "Ledger",
            "SourceStatus",
            "TrainerStatus",
            "WaitStatus",
        ],
    };
    croupier_codegen::compile(&["croupier/v1/master.proto"], &["."], options)
}
