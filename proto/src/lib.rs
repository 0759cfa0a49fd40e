//! The messages and services of the `.proto` files beside this crate, and what keeps releases compatible.
//!
//! Protobuf drops the fields that a server does not know. So servers announce their [`capabilities`], and a
//! task that the first release can run is [translated](Task::to_first_release) for a worker of that release.
//!
//! ```
//! use deltasplit_proto::{CountSink, DeltaSplit, Task, sink, source};
//!
//! let task = Task::new(source::Kind::Split(DeltaSplit::default())).with_sink(sink::Kind::Count(CountSink {}));
//! assert_eq!(task.needs(), ["source.split", "sink.count"]);
//! assert!(task.to_first_release().is_some_and(|flat| flat.count));
//! ```

pub mod capabilities;
mod first_release;
mod messages;

// On the wire, `Task` is the name that the first release's form has kept.
pub use first_release::KINDS_OF_FIRST_RELEASE;
pub use messages::*;
pub use messages::{Task as TaskV1, TaskV2 as Task};
