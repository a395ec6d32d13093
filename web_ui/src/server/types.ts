// The parts of the server's objects that the page reads. /openapi.json has them in full.

export interface Budget {
  iterations: number;
  cpu_s: number;
  idle_s: number;
  lifetime_s: number;
}

export interface Limits {
  timeout_s: number;
  memory_mb: number;
}

export interface Account {
  xsrf: string;
  languages: { name: string; display_name: string }[];
  has_model: boolean;
  limits: Limits;
  budget: Budget;
}

export interface Session {
  id: string;
  language: string;
  conversation_id: string | null;
  state: "idle" | "busy" | "hibernated" | "ended";
  end_reason: "iterations" | "cpu" | "lifetime" | "deleted" | "operator" | null;
  version: number;
  limits: Limits;
  budget: Budget & { iterations_left: number; cpu_s_left: number; expires_at: string };
  forked_from: string | null;
  created_at: string;
  last_activity: string;
  last_seq: number;
  /** About the call that gave it. */
  warnings: string[];
  /** The versions that a rollback or a fork ran again. */
  replayed: number[];
}

export interface Summary {
  revision: number;
  name: string;
  first_line: string;
}

export interface Version {
  version: number;
  parent: number | null;
  snippet: string | null;
  code: string;
  status: string;
  kind: "cell" | "attempt" | "restart";
  restorable: boolean;
  no_checkpoint: string | null;
  execution_id: string;
  created_at: string;
}

export interface Execution {
  version: number | null;
  status: string;
  error: { name: string; message: string } | null;
  state_change: { cause: string; restored_from: number | null } | null;
  undone: boolean;
  warnings: string[];
  duration_ms: number;
  peak_memory_mb: number;
}

export interface StreamEvent {
  seq: number | null;
  execution_id: string | null;
  type: string;
  content: Record<string, unknown>;
}

export interface StoredFile {
  path: string;
  size: number;
}

export interface Variable {
  name: string;
  type: string;
  shape: string | null;
  value: string | null;
}

export interface Attempt {
  number: number;
  code: string | null;
  passed?: boolean | null;
  feedback?: string;
  check?: { feedback: string } | null;
}
