package dbt_smartlake;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.delta.storage.HDFSLogStore;
import java.io.File;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Locale;
import java.util.NoSuchElementException;
import java.util.PriorityQueue;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.ChecksumFileSystem;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;

/**
 * Lists the end of a log on the local disk in a time that does not depend on the log's length.
 *
 * Delta's own store gets the status of every file, several times for each load. A started model adds tens of thousands
 * of commits a day, and so would get ever slower. Janino compiles this file.
 */
public class LocalLogStore extends HDFSLogStore {
    /** Before this version, the folder is read. So log cleanup, which begins at 0, meets files of every kind. */
    private static final long TRIED_FROM = 1000;
    /** Versions that are tried past the last known one. Delta must see a lost commit, and not write another there. */
    private static final long LOOK_AHEAD = 100;
    private static final String LAST_CHECKPOINT = "_last_checkpoint", CHECKPOINT = ".checkpoint.parquet";
    private static final ObjectMapper JSON = new ObjectMapper();

    public LocalLogStore(Configuration conf) {
        super(conf);
    }

    public Iterator listFrom(Path first, Configuration conf) throws IOException {
        Path folder = first.getParent();
        File log = new File(folder.toUri().getPath());
        List names = tried(log, first.getName());
        if (names == null) {
            names = read(log, first.getName());
        }
        if (names == null) {  // Delta's says why.
            return super.listFrom(first, conf);
        }
        return new Statuses(folder.getFileSystem(conf), folder, names);
    }

    private static List read(File log, String from) {
        String[] all = log.list();
        if (all == null) {
            return null;
        }
        List names = new ArrayList();
        for (String name : all) {
            if (name.compareTo(from) >= 0) {
                names.add(name);
            }
        }
        return names;
    }

    /** Found by trying each version's usual names. Null where Delta may need others, as of a checkpoint in parts. */
    private static List tried(File log, String from) {
        long first = from.matches("0\\d{19}\\.") ? Long.parseLong(from.substring(0, 20)) : -1L;
        long last = first < TRIED_FROM ? -1L : lastCheckpoint(log);
        if (last < 0 || !has(log, last, CHECKPOINT)) {
            return null;
        }
        if (first <= last ? !has(log, first, CHECKPOINT) : !has(log, first - 1, ".json")) {
            return null;
        }
        // The newest is found first, so that commits which are made meanwhile leave no gap.
        last = Math.max(last, first - 1);
        for (long version = last + 1; version <= last + LOOK_AHEAD; version++) {
            last = has(log, version, ".json") ? version : last;
        }
        List names = new ArrayList();
        names.add(LAST_CHECKPOINT);
        for (long version = first; version <= last; version++) {
            for (String ending : new String[] {CHECKPOINT, ".crc", ".json"}) {
                if (has(log, version, ending)) {
                    names.add(nameOf(version, ending));
                }
            }
        }
        return names;
    }

    private static long lastCheckpoint(File log) {
        try {
            JsonNode version = (JsonNode) JSON.readTree(new File(log, LAST_CHECKPOINT)).path("version");
            return version.asLong(-1L);
        } catch (IOException missingOrHalfWritten) {
            return -1L;
        }
    }

    private static boolean has(File log, long version, String ending) {
        return new File(log, nameOf(version, ending)).exists();
    }

    private static String nameOf(long version, String ending) {
        return String.format(Locale.ROOT, "%020d%s", new Object[] {Long.valueOf(version), ending});
    }

    /** In the order of their names, each when it is asked for. Log cleanup stops at the first that it must keep. */
    private static class Statuses implements Iterator {
        private final FileSystem disk;
        private final Path folder;
        private final PriorityQueue names;
        private FileStatus coming;

        Statuses(FileSystem disk, Path folder, List names) {
            this.disk = disk;
            this.folder = folder;
            this.names = new PriorityQueue(names);
        }

        public boolean hasNext() {
            while (coming == null && !names.isEmpty()) {
                Path file = new Path(folder, new Path(null, null, (String) names.poll()));
                try {
                    coming = ChecksumFileSystem.isChecksumFile(file) ? null : disk.getFileStatus(file);
                } catch (FileNotFoundException gone) {
                    // Log cleanup has taken it meanwhile.
                } catch (IOException error) {
                    throw new UncheckedIOException(error);
                }
            }
            return coming != null;
        }

        public Object next() {
            if (!hasNext()) {
                throw new NoSuchElementException();
            }
            FileStatus status = coming;
            coming = null;
            return status;
        }
    }
}
