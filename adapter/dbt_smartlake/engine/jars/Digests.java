package dbt_smartlake;

import java.lang.ref.SoftReference;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.atomic.LongAdder;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.api.java.UDF3;
import org.apache.spark.sql.expressions.UserDefinedFunction;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.types.DataTypes;

/**
 * A 128-bit digest of each current row of a table, by a hash of its key. See merge/digests.py, which calls this.
 *
 * A load's rows are looked up as they are read, so no row is shuffled to learn that it has not changed. That needs all
 * tasks in one JVM. Whatever is amiss only makes `count` say so, and the load is then compared by a join. That includes
 * the collector taking the digests back. Janino compiles this file.
 */
public class Digests {
    /** Soft references, by the handle that a load holds and by table. */
    private static final Map OPEN = new ConcurrentHashMap(), KEPT = new ConcurrentHashMap();
    private static final AtomicLong HANDLES = new AtomicLong();
    /** A slot is three numbers: these flags under the rest of the key's hash, and the digest. An empty one is 0. */
    private static final long USED = 1, GONE = 2, SEEN = 4, SAME = 8, FLAGS = 15;
    private static final int WORDS = 3;
    private static final String[] FUNCTIONS = {"put", "differs", "is_unconfirmed", "remove"};

    private final AtomicLongArray words;
    private final int slots;
    private final LongAdder used = new LongAdder(), same = new LongAdder();
    private volatile boolean isSound = true, isComplete = true;
    private String stamp = "";

    private Digests(int slots) {
        this.slots = slots;
        this.words = new AtomicLongArray(slots * WORDS);
    }

    /** Gives a handle, which is negative if the digests have yet to be `put`, and 0 if there is no room for them. */
    public static synchronized long open(String table, String stamp, String rows) {
        Digests kept = of(KEPT.remove(table));
        long handle = HANDLES.incrementAndGet(), slots = Long.parseLong(rows) * 7 / 5 + 10000;
        if (kept != null && kept.stamp.equals(stamp) && kept.used.sum() < kept.slots * 0.85) {
            kept.clearMarks();
        } else if (slots * WORDS > Math.min(Integer.MAX_VALUE - 8L, Runtime.getRuntime().maxMemory() / 3 / 8)) {
            return 0;
        } else {
            kept = null;
            try {
                kept = new Digests((int) slots);
            } catch (OutOfMemoryError error) {
                return 0;
            }
            handle = -handle;
        }
        OPEN.put(Long.valueOf(handle), new SoftReference(kept));
        for (int kind = 0; kind < FUNCTIONS.length; kind++) {
            // Otherwise Spark might call one twice for a row.
            UserDefinedFunction function =
                functions.udf((UDF3) new Function(handle, kind), DataTypes.BooleanType).asNondeterministic();
            SparkSession.active().udf().register("smartlake_digests_" + FUNCTIONS[kind], function);
        }
        return handle;
    }

    /** One of a session's functions of a key's hash and a digest. The tasks get a copy of it. */
    public static class Function implements UDF3 {
        private final long handle;
        private final int kind;
        private transient Digests digests;

        Function(long handle, int kind) {
            this.handle = handle;
            this.kind = kind;
        }

        public Object call(Object hash, Object a, Object b) {
            if (digests == null && (digests = opened(handle)) == null) {
                return Boolean.FALSE;
            }
            long key = ((Long) hash).longValue(), first = ((Long) a).longValue(), second = ((Long) b).longValue();
            switch (kind) {
                case 0: return Boolean.valueOf(digests.put(key, first, second));
                case 1: return Boolean.valueOf(digests.differs(key, first, second));
                case 2: return Boolean.valueOf(digests.isUnconfirmed(key));
                default: return Boolean.valueOf(digests.remove(key));
            }
        }
    }

    /** For each of the table's rows. */
    boolean put(long key, long first, long second) {
        int at = find(key, true);
        if (at < 0 || !mark(at, GONE, 0)) {
            isSound = false;
        } else {
            write(at, first, second);
        }
        return true;
    }

    /** For each of the load's rows. One that differs replaces the digest of its key. */
    boolean differs(long key, long first, long second) {
        int at = find(key, true);
        if (at < 0) {
            return true;
        }
        long word = words.get(at);
        boolean isSame = (word & GONE) == 0 && words.get(at + 1) == first && words.get(at + 2) == second;
        if ((word & SEEN) != 0 || !words.compareAndSet(at, word, word & ~GONE | SEEN | (isSame ? SAME : 0))) {
            isSound = false;  // The key repeats.
        }
        if (isSame) {
            same.increment();
        } else {
            write(at, first, second);
        }
        return !isSame;
    }

    /** For each of the table's keys, after the load's rows. */
    boolean isUnconfirmed(long key) {
        int at = find(key, false);
        long word = at < 0 ? GONE : words.get(at);
        if ((word & GONE) != 0) {
            isSound = false;
        }
        return (word & SAME) == 0;
    }

    /** For each key that the load closes. */
    boolean remove(long key) {
        int at = find(key, false);
        return at >= 0 && mark(at, 0, GONE);
    }

    /** Of the load's rows that were the same. It is -1 if no answer so far can be trusted. */
    public static long count(String handle) {
        Digests digests = opened(Long.parseLong(handle));
        return digests != null && digests.isSound ? digests.same.sum() : -1;
    }

    /** They are kept for the load that opens the table with this stamp, unless it is empty. */
    public static boolean close(String handle, String table, String stamp) {
        Digests digests = of(OPEN.remove(Long.valueOf(handle)));
        if (digests == null || !digests.isSound || !digests.isComplete || stamp.isEmpty()) {
            return false;
        }
        digests.stamp = stamp;
        KEPT.put(table, new SoftReference(digests));
        return true;
    }

    static Digests opened(long handle) {
        return of(OPEN.get(Long.valueOf(handle)));
    }

    private static Digests of(Object reference) {
        return reference == null ? null : (Digests) ((SoftReference) reference).get();
    }

    /** Where the key's slot starts, or -1. One that it `adds` is GONE. */
    private int find(long key, boolean adds) {
        int slot = (int) ((key >>> 32) * slots >>> 32);
        while (true) {
            int at = slot * WORDS;
            long word = words.get(at);
            if (word == 0) {
                if (!adds || !isComplete) {
                    return -1;
                }
                if (words.compareAndSet(at, 0L, key & ~FLAGS | USED | GONE)) {
                    used.increment();
                    // Adding the threads' counts up is slow, so only every 16th slot asks. Plenty are left to spare.
                    if (slot % 16 == 0 && used.sum() > slots * 0.9) {
                        isComplete = false;
                    }
                    return at;
                }
            } else if ((word & ~FLAGS) == (key & ~FLAGS)) {
                return at;
            } else {
                slot = slot + 1 == slots ? 0 : slot + 1;
            }
        }
    }

    /** False if the slot lacks the flag `off`, or another thread is at it. */
    private boolean mark(int at, long off, long on) {
        long word = words.get(at);
        return (word & off) == off && words.compareAndSet(at, word, word & ~off | on);
    }

    private void write(int at, long first, long second) {
        words.lazySet(at + 1, first);
        words.lazySet(at + 2, second);
    }

    private void clearMarks() {
        same.reset();
        for (int slot = 0; slot < slots; slot++) {
            words.lazySet(slot * WORDS, words.get(slot * WORDS) & ~(SEEN | SAME));
        }
    }
}
